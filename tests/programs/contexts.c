// Works in a context that it pushes and destroys, and in the primary one before and after a reset.
#include "kernels.h"

// Uses a graph, registered memory and a wait for a word, and gives all of it back.
static void work(u64 addend) {
  int (*write_value)(Handle, u64, u32, u32) = symbol("cuStreamWriteValue32_v2");
  int (*wait_value)(Handle, u64, u32, u32) = symbol("cuStreamWaitValue32_v2");
  int (*destroy_graph)(Handle) = symbol("cuGraphExecDestroy"), (*unregister)(void *) = symbol("cuMemHostUnregister");
  Handle mix = kernel(KERNELS, "mix"), first = new_stream(), second = new_stream(), graph, executable;
  u64 data = zeros(512), flag = zeros(8);
  static _Alignas(4096) u64 input[512];
  check(cu.MemHostRegister(input, sizeof input, 0));
  input[3] = addend;

  check(cu.StreamBeginCapture(second, 0));
  check(LAUNCH(mix, 64, second, data, addend));
  check(cu.StreamEndCapture(second, &graph));
  check(cu.GraphInstantiateWithFlags(&executable, graph, 0));

  check(cu.MemcpyHtoDAsync(data, input, 512, first));
  check(write_value(first, flag, 1, 0));
  check(wait_value(second, flag, 1, 0));
  check(cu.GraphLaunch(executable, second));
  check(cu.CtxSynchronize());
  check(destroy_graph(executable));
  check(unregister(input));
  printf("%lx\n", checksum(data, 64));
}

int main(void) {
  start();
  int (*create)(Handle *, u32, int) = symbol("cuCtxCreate_v2"), (*reset)(int) = symbol("cuDevicePrimaryCtxReset_v2");
  int (*push)(Handle) = symbol("cuCtxPushCurrent_v2"), (*pop)(Handle *) = symbol("cuCtxPopCurrent_v2");
  int (*destroy)(Handle) = symbol("cuCtxDestroy_v2");
  Handle own;
  check(create(&own, 0, 0));
  check(pop(&own));
  work(1);
  check(push(own));
  work(2);
  check(destroy(own));
  work(3);
  check(reset(0));
  use_device(0);
  work(4);
  return finish();
}
