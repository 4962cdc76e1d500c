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

// Comparing all of the block at each of these launches and waits would take minutes.
static void large(void) {
  u64 *block;
  check(cu.MemAllocManaged((void **)&block, 256 << 20, 1));
  for (int round = 0; round < 10000; round++) {
    block[1000] = round;
    check(LAUNCH(mix, 1, NULL, (u64)&block[1000], 1));
    check(cu.CtxSynchronize());
  }
  u64 result = zeros(8);
  block[1000] = 7;
  check(LAUNCH(mix, 1, NULL, (u64)&block[1000], 1));
  check(cu.MemcpyDtoD(result, (u64)&block[1000], 8));
  checksum(result, 1);
}

int main(int argc, char **argv) {
  start();
  mix = kernel(KERNELS, "mix");
  if (GIVEN("covered") || GIVEN("uncovered")) reuse(GIVEN("covered"));
  if (GIVEN("repeat")) repeat();
  if (GIVEN("large")) large();
  return finish();
}
