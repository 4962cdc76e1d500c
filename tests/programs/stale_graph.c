// A graph keeps the address of a workspace after that is freed. `fixed` does not free it.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix"), stream = new_stream(), graph, executable;
  u64 workspace;
  check(cu.MemAlloc(&workspace, 32 << 20));
  check(cu.StreamBeginCapture(stream, 0));
  check(LAUNCH(mix, 64, stream, workspace, 1));
  check(cu.StreamEndCapture(stream, &graph));
  check(cu.GraphInstantiateWithFlags(&executable, graph, 0));
  check(cu.GraphLaunch(executable, stream));
  check(cu.StreamSynchronize(stream));
  if (!GIVEN("fixed")) check(cu.MemFree(workspace));
  check(cu.GraphLaunch(executable, stream));
  return finish();
}
