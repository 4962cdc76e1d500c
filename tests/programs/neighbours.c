// Threads that each have a stream and a small block of pinned memory, and share nothing else. The argument says how
// they use their blocks:
//   items    for downloads, after one kernel has been given a pointer to the block by chance
//   events   like items, but they poll an event
//   mapped   as a kernel's input and output
//   context  like mapped, but they wait for the whole context
//   copies   like mapped, and as the source and the destination of copies
// With `shared` they all use the legacy stream, with `own` their default streams, and with `mixed` one of each kind.
#include "kernels.h"

enum { THREADS = 4, ROUNDS = 150 };
#define PER_THREAD ((Handle)2)

static Handle context, mix;
static char **argv;

static void *work(void *seed) {
  check(cu.CtxSetCurrent(context));
  int kind = GIVEN("mixed") ? (long)seed : GIVEN("shared") ? 1 : GIVEN("own") ? 2 : 0;
  Handle event, stream = kind == 1 || kind == 3 ? NULL : kind == 2 ? PER_THREAD : new_stream();
  check(cu.EventCreate(&event, 0));
  u64 *block = pinned(16), data = zeros(8), result;
  check(LAUNCH(mix, 1, stream, data, (u64)block));
  for (int round = 0; round < ROUNDS; round++) {
    if (GIVEN("items") || GIVEN("events")) {
      check(LAUNCH(mix, 1, stream, data, (u64)seed));
      check(cu.MemcpyDtoHAsync(block, data, 8, stream));
    } else {
      *block += round + (u64)seed;
      for (int again = 0; again <= round % 4; again++) check(LAUNCH(mix, 1, stream, (u64)block, 1));
    }
    if (GIVEN("copies")) {
      check(cu.MemcpyHtoDAsync(data, block, 8, stream));
      check(LAUNCH(mix, 1, stream, data, 1));
      check(cu.MemcpyDtoHAsync(block + 1, data, 8, stream));
    }
    if (GIVEN("events")) {
      check(cu.EventRecord(event, stream));
      while (cu.EventQuery(event) == NOT_READY) {}
    } else {
      check(GIVEN("context") ? cu.CtxSynchronize() : cu.StreamSynchronize(stream));
    }
  }
  check(cu.MemcpyDtoD(data, (u64)block, 8));
  check(cu.MemcpyDtoH(&result, data, 8));
  return NULL;
}

int main(int argc, char **arguments) {
  pthread_t threads[THREADS];
  argv = arguments, context = start(), mix = kernel(KERNELS, "mix");
  for (long at = 0; at < THREADS; at++) pthread_create(threads + at, NULL, work, (void *)at + 1);
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
  return finish();
}
