// The 7th of 10 launches of `scatter` writes far out of bounds, and the error surfaces later. `fixed` does not.
#include "kernels.h"

// field[offset + thread] = 1
static const char SCATTER[] = HEADER
    ".entry scatter(.param .u64 field, .param .u64 offset) {" REGISTERS
    HERE "ld.param.u64 %d0, [field]; ld.param.u64 %d1, [offset];"
    HERE "mov.u32 %w0, %tid.x; cvt.u64.u32 %d2, %w0; add.u64 %d1, %d1, %d2;"
    HERE "mad.lo.u64 %d0, %d1, 8, %d0; st.global.u64 [%d0], 1; ret; }\n";  // culprit

int main(int argc, char **argv) {
  start();
  Handle scatter = kernel(SCATTER, "scatter"), mix = kernel(KERNELS, "mix");
  u64 field = zeros(4096);
  for (int step = 1; step <= 10; step++) {
    LAUNCH(scatter, 64, NULL, field, step == 7 && !GIVEN("fixed") ? WILD : step);
    LAUNCH(mix, 64, NULL, field, step);
  }
  return finish();
}
