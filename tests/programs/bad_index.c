// `lookup` reads an index that other kernels computed, among much work and data that have nothing to do with it.
//   (nothing)  the index goes out of bounds in the end
//   far        the same, and `lookup_far` finds the index through a pointer in memory and a long way from there
//   race       the index is right unless `lookup` overtakes the stream that resets it, which it nearly never does
//   refused    `lookup` is launched with too many threads
//   idle       the GPU gets no work
#include "kernels.h"

enum { BYTES = 4 << 20, FAR = 1 << 20 };

// table[(*holder)[FAR / 8]] = 1
static const char LOOKUP_FAR[] = HEADER
    ".entry lookup_far(.param .u64 holder, .param .u64 table) {" REGISTERS
    HERE "ld.param.u64 %d0, [holder]; ld.param.u64 %d1, [table]; ld.global.u64 %d0, [%d0];"
    HERE "add.u64 %d0, %d0, 1048576; ld.global.u64 %d2, [%d0];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.global.u64 [%d1], 1; ret; }\n";

static u64 noise(u64 seed) {
  u64 memory = zeros(BYTES), *words = malloc(BYTES);
  scramble(words, BYTES / 8, seed);
  check(cu.MemcpyHtoD(memory, words, BYTES));
  return memory;
}

int main(int argc, char **argv) {
  start();
  if (GIVEN("idle")) return finish();
  Handle mix = kernel(KERNELS, "mix"), lookup = kernel(KERNELS, "lookup"), busy = kernel(KERNELS, "busy");
  u64 other = noise(1), table = noise(2), block = noise(3), index = block + FAR;
  check(cu.MemsetD32(index, 0, 2));
  for (int step = 0; step < 200; step++) LAUNCH(mix, 64, NULL, other, step);
  LAUNCH(lookup, 1, NULL, index, table);
  LAUNCH(mix, 1, NULL, index, WILD);
  if (GIVEN("race")) {
    Handle producer = new_stream(), consumer = new_stream();
    for (int step = 0; step < 12; step++) {
      check(cu.CtxSynchronize());
      LAUNCH(mix, 1, producer, index, -3 * WILD);
      LAUNCH(mix, 64, consumer, other, 1);
      usleep(30000);
      LAUNCH(busy, 1, consumer, 7 * MILLISECOND);
      LAUNCH(lookup, 1, consumer, index, table);
      check(cu.CtxSynchronize());
      LAUNCH(mix, 1, NULL, index, WILD);
    }
  } else if (GIVEN("far")) {
    u64 holder = zeros(8);
    check(cu.MemcpyHtoD(holder, &block, 8));
    LAUNCH(kernel(LOOKUP_FAR, "lookup_far"), 1, NULL, holder, table);
  } else {
    check(LAUNCH(lookup, GIVEN("refused") ? 2048 : 1, NULL, index, table));
  }
  return finish();
}
