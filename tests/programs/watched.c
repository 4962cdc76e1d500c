// Uses of host memory that the shim takes short cuts for. The argument names one.
#include "kernels.h"

static Handle mix;

static Handle blocking_stream(void) {
  Handle stream;
  check(cu.StreamCreate(&stream, 0));
  return stream;
}

static void launch_twice(Handle stream, u64 data) {
  for (int i = 0; i < 2; i++) check(LAUNCH(mix, 1, stream, data, 1));
}

// Overwrites an upload's source after a wait that covers the upload only by way of launches in the legacy stream.
static void reuse(int is_covered) {
  Handle first = blocking_stream(), second = blocking_stream();
  u64 data = zeros(8), target = zeros(8), *other = pinned(8), *source = pinned(8);
  check(cu.MemcpyHtoDAsync(zeros(8), other, 8, new_stream()));
  launch_twice(NULL, data);
  check(cu.MemcpyHtoDAsync(target, source, 8, first));
  if (is_covered) launch_twice(NULL, data);
  launch_twice(second, data);
  check(cu.StreamSynchronize(second));
  *source = 1;
}

// A large upload that repeats but for one word.
static void repeat(void) {
  enum { WORDS = 9 << 17 };
  u64 *source = malloc(8 * WORDS), target = zeros(8 * WORDS);
  scramble(source, WORDS, 1);
  for (int round = 0; round < 3; round++) {
    source[WORDS / 2] = round;
    check(cu.MemcpyHtoD(target, source, 8 * WORDS));
    checksum(target, WORDS);
  }
}

// Each round sets a word back to what it was before the kernel changed it. Another stream may use the block too.
static void reset(u64 *word, int rounds, Handle other) {
  u64 result = zeros(8);
  for (int round = 0; round < rounds; round++) {
    *word = 5;
    check(LAUNCH(mix, 1, NULL, (u64)word, 1));
    check(cu.MemcpyDtoD(result, (u64)word, 8));
    if (other) check(LAUNCH(mix, 1, other, (u64)(word + 64), 1));
    checksum(result, 1);
    if (other) *word = 5;
    check(cu.CtxSynchronize());
  }
}

// Only the first launch points to a small block. An event follows it, and the host writes twice later on.
static void exposed(void) {
  Handle event;
  u64 *block = pinned(64), data = zeros(8);
  check(cu.EventCreate(&event, 0));
  check(LAUNCH(mix, 1, NULL, data, (u64)block));
  launch_twice(NULL, data);
  check(cu.EventRecord(event, NULL));
  launch_twice(NULL, data);
  block[1] = 1;
  launch_twice(NULL, data);
  while (cu.EventQuery(event) == NOT_READY) {}
  block[2] = 2;
  launch_twice(NULL, data);
}

// Downloads a word and waits for it at once, as `item()` does. Then the same with a launch between, with a wait for the
// wrong stream, and with two downloads. The host overwrites each result as soon as it may.
static void items(void) {
  Handle stream = new_stream(), other = new_stream();
  u64 *block = pinned(64), data = zeros(8);
  for (int round = 0; round < 5; round++) {
    check(LAUNCH(mix, 1, stream, data, 1));
    check(cu.MemcpyDtoHAsync(block, data, 8, stream));
    if (round == 1) launch_twice(stream, data);
    if (round == 2) check(cu.StreamSynchronize(other));
    if (round == 3) check(cu.MemcpyDtoHAsync(block + 1, data, 8, stream));
    check(cu.StreamSynchronize(stream));
    block[0] = block[1] = 0;
  }
}

// Tries to destroy a default stream while that has a download.
static void indestructible(void) {
  Handle per_thread = (Handle)2;
  u64 *block = pinned(8);
  check(cu.MemcpyDtoHAsync(block, zeros(8), 8, per_thread));
  check(!cu.StreamDestroy(per_thread));
  check(cu.StreamSynchronize(per_thread));
  *block = 1;
}

static struct {
  Handle context, stream, other;
  u64 *block, data, flag;
} crowd;

// Queues a download of its own behind the one that is being waited for, and only then lets their stream go on.
static void *interrupt(void *unused) {
  check(cu.CtxSetCurrent(crowd.context));
  usleep(500000);
  check(cu.MemcpyDtoHAsync(crowd.block + 1, crowd.data, 8, crowd.stream));
  check(LAUNCH(mix, 1, crowd.other, crowd.flag, 1));
  return unused;
}

static void crowded(Handle context) {
  pthread_t thread;
  crowd = (typeof(crowd)){context, new_stream(), new_stream(), pinned(64), zeros(8), zeros(8)};
  check(LAUNCH(kernel(KERNELS, "await_flag"), 1, crowd.stream, crowd.flag));
  check(cu.MemcpyDtoHAsync(crowd.block, crowd.data, 8, crowd.stream));
  pthread_create(&thread, NULL, interrupt, NULL);
  check(cu.StreamSynchronize(crowd.stream));
  crowd.block[0] = 1;
  pthread_join(thread, NULL);
}

// Double buffering: the host works on one word as soon as its kernel has finished, while the next kernel has the other.
static void halves(void) {
  Handle busy = kernel(KERNELS, "busy"), stream = new_stream(), done[2];
  u64 *words = pinned(16), result = zeros(16);
  for (int half = 0; half < 2; half++) check(cu.EventCreate(done + half, 0));
  for (int round = 0; round < 6; round++) {
    int half = round % 2;
    if (round >= 2) check(cu.EventSynchronize(done[half]));
    words[half] += round;
    check(LAUNCH(busy, 1, stream, 20 * MILLISECOND));
    check(LAUNCH(mix, 1, stream, (u64)(words + half), 1));
    check(cu.EventRecord(done[half], stream));
  }
  check(cu.CtxSynchronize());
  check(cu.MemcpyDtoD(result, (u64)words, 16));
  checksum(result, 2);
}

static void nap(void *unused) { usleep(200000); }

// A kernel changes a word in place while a host function runs in another stream.
static void beside(void) {
  Handle busy = kernel(KERNELS, "busy"), stream = new_stream(), other = new_stream();
  check(LAUNCH(busy, 1, stream, 400 * MILLISECOND));
  check(LAUNCH(mix, 1, stream, (u64)pinned(8), 1));
  usleep(300000);
  check(cu.LaunchHostFunc(other, nap, NULL));
  check(cu.StreamSynchronize(other));
}

static void *release(void *flag) {
  usleep(50000);
  return *(volatile u64 *)flag = 1, NULL;
}

// Another thread releases a kernel during the wait, and the next kernel changes a word in place.
static void released(void) {
  pthread_t thread;
  u64 *flag = pinned(8), *word = pinned(8), result = zeros(8);
  check(LAUNCH(kernel(KERNELS, "await_flag"), 1, NULL, (u64)flag));
  check(LAUNCH(mix, 1, NULL, (u64)word, 1));
  pthread_create(&thread, NULL, release, flag);
  check(cu.StreamSynchronize(NULL));
  pthread_join(thread, NULL);
  check(cu.MemcpyDtoD(result, (u64)word, 8));
  checksum(result, 1);
}

// A bug: the host overwrites an index that a queued kernel has yet to read.
static void overtaken(void) {
  Handle busy = kernel(KERNELS, "busy"), lookup = kernel(KERNELS, "lookup");
  u64 *index = pinned(8), table = zeros(8);
  check(LAUNCH(busy, 1, NULL, 300 * MILLISECOND));
  check(LAUNCH(lookup, 1, NULL, (u64)index, table));
  *index = WILD;
}

// Waits 1.5 s for a flag. Then it writes 2 at an offset from there.
static const char IMPATIENT[] = HEADER
    ".entry impatient(.param .u64 flag, .param .u64 offset) {" REGISTERS
    HERE "ld.param.u64 %d0, [flag]; ld.param.u64 %d4, [offset]; mov.u64 %d1, %globaltimer; add.u64 %d2, %d1, 1500000000;"
    HERE "again: ld.volatile.global.u64 %d3, [%d0]; setp.ne.u64 %p, %d3, 0; @%p ret;"
    HERE "mov.u64 %d1, %globaltimer; setp.lt.u64 %p, %d1, %d2; @%p bra again;"
    HERE "add.u64 %d0, %d0, %d4; st.global.u64 [%d0], 2; ret; }\n";

// Holds a stream until the host sets a flag, as XLA does to time a kernel. Another stream has old work that nothing has
// waited for, or else the flag comes late.
static void deadline(int is_late, int is_fatal) {
  Handle impatient = kernel(IMPATIENT, "impatient"), stream = new_stream();
  volatile u64 *flag = pinned(8);
  check(LAUNCH(mix, 1, new_stream(), zeros(8), 1));
  if (!is_late) usleep(800000);
  check(LAUNCH(impatient, 1, stream, (u64)flag, is_fatal ? WILD : 0));
  if (is_late) usleep(800000);
  *flag = 1;
  check(cu.StreamSynchronize(stream));
}

static u64 *managed(size_t bytes) {
  u64 *block;
  check(cu.MemAllocManaged((void **)&block, bytes, 1));
  return memset(block, 0, bytes);
}

static void *upload_for_ever(void *context) {
  enum { BYTES = 16 << 20 };
  check(cu.CtxSetCurrent(context));
  void *source = calloc(BYTES, 1);
  for (u64 target = zeros(BYTES);; pthread_testcancel()) check(cu.MemcpyHtoD(target, source, BYTES));
}

static void cancel(Handle context) {
  for (int round = 0; round < 10; round++) {
    pthread_t thread;
    pthread_create(&thread, NULL, upload_for_ever, context);
    usleep(100000);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
  }
}

// Much that compresses well, in pieces that all differ.
static void sparse(void) {
  enum { WORDS = 4 << 20 };
  u64 *source = calloc(WORDS, 8), target = zeros(8 * WORDS);
  for (size_t word = 0; word < WORDS; word += 512) source[word] = word;
  check(cu.MemcpyHtoD(target, source, 8 * WORDS));
  checksum(target, WORDS);
}

int main(int argc, char **argv) {
  Handle context = start();
  mix = kernel(KERNELS, "mix");
  if (GIVEN("covered") || GIVEN("uncovered")) reuse(GIVEN("covered"));
  if (GIVEN("exposed")) exposed();
  if (GIVEN("items")) items();
  if (GIVEN("indestructible")) indestructible();
  if (GIVEN("crowded")) crowded(context);
  if (GIVEN("deadline")) deadline(GIVEN("late"), GIVEN("fatal"));
  if (GIVEN("halves")) halves();
  if (GIVEN("beside")) beside();
  if (GIVEN("released")) released();
  if (GIVEN("overtaken")) overtaken();
  if (GIVEN("repeat")) repeat();
  if (GIVEN("reset")) reset(managed(4096), 3, GIVEN("shared") ? new_stream() : NULL);
  // Comparing all of such a block at each launch and wait would take minutes.
  if (GIVEN("large")) reset((GIVEN("pinned") ? (u64 *)pinned(256 << 20) : managed(256 << 20)) + 1000, 5000, NULL);
  if (GIVEN("cancel")) cancel(context);
  if (GIVEN("sparse")) sparse();
  return finish();
}
