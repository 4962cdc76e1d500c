// Launches a kernel whose parameters leave gaps twice in each way that there is, with a new kernel for each way.
#include "gpu.h"

static const char *PTX = HEADER
    ".entry add(.param .u32 small, .param .u64 to, .param .u32 last) {" REGISTERS
    "ld.param.u64 %d0, [to]; ld.param.u32 %w0, [small]; ld.param.u32 %w1, [last]; ld.global.u32 %w2, [%d0];"
    "add.u32 %w0, %w0, %w1; add.u32 %w0, %w0, %w2; st.global.u32 [%d0], %w0; ret; }";

int main(void) {
  start();
  struct { u32 small, gap; u64 to; u32 last; } values = {3, 0, zeros(4), 40};
  u64 size = 20, priorities[2][9] = {{8}, {8}};
  void *params[] = {&values.small, &values.to, &values.last}, *extra[] = {(void *)1, &values, (void *)2, &size, NULL};
  for (int way = 0; way < 10; way++) {
    Handle add = kernel(PTX, "add");
    int form = way / 2;
    void **listed = way % 2 ? NULL : params, **packed = way % 2 ? extra : NULL;
    Config config = {{1, 1, 1}, {1, 1, 1}, .attributes = form > 1 ? priorities : NULL, .count = form > 2 ? 1 : 0};
    if (form == 4) config.stream = new_stream();
    for (int i = 0; i < 2; i++)
      check(form ? cu.LaunchKernelEx(&config, add, listed, packed)
                 : cu.LaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, listed, packed));
    check(cu.CtxSynchronize());
  }
  u32 sum;
  check(cu.MemcpyDtoH(&sum, values.to, 4));
  printf("%u\n", sum);
  return finish();
}
