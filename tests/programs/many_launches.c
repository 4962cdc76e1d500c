// Launches that a replay reads long before their turn, among calls that change what their arguments mean: streams whose
// handles come back, and a module's variable, which a placed replay moves. One kernel has unusually large parameters.
#include "kernels.h"

static const char OWN[] = HEADER
    ".global .u64 total;\n"
    // *to += the last word of `words`
    ".entry add_last(.param .u64 to, .param .align 8 .b8 words[4000]) {" REGISTERS
    "ld.param.u64 %d0, [to]; ld.param.u64 %d1, [words+3992]; ld.global.u64 %d2, [%d0];"
    "add.u64 %d2, %d2, %d1; st.global.u64 [%d0], %d2; ret; }\n";

static void rounds(Handle mix, Handle add_last, u64 word) {
  for (u64 round = 0; round < 10; round++) {
    Handle stream = new_stream();
    for (u64 step = 0; step < 50; step++) check(LAUNCH(mix, 1, stream, word, round + step));
    u64 words[500] = {[499] = round};
    check(cu.LaunchKernel(add_last, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, words}, NULL));
    check(cu.StreamSynchronize(stream));
    check(cu.StreamDestroy(stream));
  }
  printf("%lu\n", checksum(word, 1));
}

int main(void) {
  start();
  int (*get_global)(u64 *, size_t *, Handle, const char *) = symbol("cuModuleGetGlobal_v2");
  Handle mix = kernel(KERNELS, "mix"), module, add_last;
  check(cu.ModuleLoadDataEx(&module, OWN, 0, NULL, NULL));
  check(cu.ModuleGetFunction(&add_last, module, "add_last"));
  rounds(mix, add_last, zeros(8));
  u64 total;
  check(get_global(&total, NULL, module, "total"));
  rounds(mix, add_last, total);
  return finish();
}
