// One rank of a job, which RANK names. Each step computes, and then waits for the other ranks as a collective does.
// The rank that is the first argument faults in its third step, so the others wait for ever. They share no memory here:
// each knows which step its peer never finishes.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  Handle lookup = kernel(KERNELS, "lookup"), await_flag = kernel(KERNELS, "await_flag");
  u64 index = zeros(8), table = zeros(512), arrived = zeros(8);
  for (u64 step = 1; step <= 5; step++) {
    int is_lost = argc > 1 && step == 3, is_culprit = is_lost && !strcmp(argv[1], getenv("RANK"));
    u64 offset = is_culprit ? WILD : step, has_arrived = !is_lost;
    check(cu.MemcpyHtoD(index, &offset, 8));
    check(cu.MemcpyHtoD(arrived, &has_arrived, 8));
    check(LAUNCH(lookup, 1, NULL, index, table));
    check(cu.CtxSynchronize());
    check(LAUNCH(await_flag, 1, NULL, arrived));
    check(cu.CtxSynchronize());
  }
  return finish();
}
