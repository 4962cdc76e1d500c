// Runs a kernel that faults and whose name is the program's argument. Only the test driver takes any name at all.
#include "gpu.h"

int main(int argc, char **argv) {
  start();
  char *ptx;
  const char *body = REGISTERS "ld.param.u64 %d0, [word]; st.global.u64 [%d0], 1; ret;";
  if (asprintf(&ptx, HEADER ".entry %s(.param .u64 word) { %s }", argv[1], body) < 0) return 2;
  check(LAUNCH(kernel(ptx, argv[1]), 1, NULL, 8));
  return finish();
}
