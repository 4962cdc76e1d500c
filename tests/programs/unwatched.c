// A correct program. An index deep in a large pinned block is in bounds only while its kernel runs, and the block is
// too large for a recording to look at all of it that often.
#include "kernels.h"

enum { BYTES = 32 << 20, DEEP = 4 << 20 };

// table[block[DEEP / 8]] = 1
static const char LOOKUP_DEEP[] = HEADER
    ".entry lookup_deep(.param .u64 block, .param .u64 table) {" REGISTERS
    HERE "ld.param.u64 %d0, [block]; ld.param.u64 %d1, [table]; ld.global.u64 %d2, [%d0+4194304];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.volatile.global.u64 [%d1], 1; ret; }\n";

int main(void) {
  start();
  Handle mix = kernel(KERNELS, "mix"), lookup = kernel(LOOKUP_DEEP, "lookup_deep");
  volatile u64 *block = pinned(BYTES), *index = block + DEEP / 8;
  *index = WILD;
  check(LAUNCH(mix, 1, NULL, (u64)block, 0));
  *index = 1;
  check(LAUNCH(lookup, 1, NULL, (u64)block, (u64)block));
  while (!block[1]) usleep(1000);
  *index = WILD;
  return finish();
}
