// Gives back `memory`, a `stream` or an `event` while another thread asks for one (with reusing.c), perhaps `slowly`.
// Or frees memory during a `capture`.
#include "kernels.h"

static Handle context, mix;

static u64 word;
static Handle stream, event;
static char kind;

static void create(void) {
  check(kind == 'm' ? cu.MemAlloc(&word, 8) : kind == 's' ? cu.StreamCreate(&stream, NON_BLOCKING) : cu.EventCreate(&event, 0));
}

// It makes one first, so that the second takes the shim's short path if there is one.
static void *create_and_use(void *is_reusing) {
  check(cu.CtxSetCurrent(context));
  create();
  *(_Atomic int *)is_reusing = 1;
  create();
  check(cu.MemsetD32(word, 0, 2));
  check(cu.StreamSynchronize(NULL));
  check(LAUNCH(mix, 1, stream, word, 2));
  check(cu.EventRecord(event, stream));
  check(cu.EventSynchronize(event));
  checksum(word, 1);
  return NULL;
}

static void beside_creation(int is_slow) {
  u64 old_word = word;
  Handle old_stream = stream = new_stream(), old_event;
  check(cu.EventCreate(&old_event, 0)), event = old_event;
  _Atomic int *is_waiting = dlsym(RTLD_DEFAULT, "is_waiting");
  pthread_t thread;
  pthread_create(&thread, NULL, create_and_use, dlsym(RTLD_DEFAULT, "is_reusing"));
  while (!*is_waiting) sched_yield();
  if (is_slow) usleep(400000);
  check(kind == 'm' ? cu.MemFree(old_word) : kind == 's' ? cu.StreamDestroy(old_stream) : cu.EventDestroy(old_event));
  pthread_join(thread, NULL);
}

static void beside_capture(u64 old) {
  enum { RELAXED = 2 };
  Handle stream = new_stream(), graph, executable;
  u64 word = zeros(8);
  check(cu.StreamBeginCapture(stream, RELAXED));
  check(cu.MemFree(old));
  check(LAUNCH(mix, 1, stream, word, 1));
  check(cu.StreamEndCapture(stream, &graph));
  check(cu.GraphInstantiateWithFlags(&executable, graph, 0));
  check(cu.GraphLaunch(executable, stream));
  check(cu.StreamSynchronize(stream));
  checksum(word, 1);
}

int main(int argc, char **argv) {
  context = start(), mix = kernel(KERNELS, "mix");
  word = zeros(8192), kind = *argv[1];
  GIVEN("capture") ? beside_capture(word) : beside_creation(GIVEN("slowly"));
  return finish();
}
