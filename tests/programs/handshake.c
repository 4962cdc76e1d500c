// A correct program whose kernel waits for a flag. The host sets it, in pinned memory, after a pause; or with
// `kernel`, a kernel on another stream does. With `pause`, the program stops before that and waits to be killed.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix"), await_flag = kernel(KERNELS, "await_flag");
  Handle waiter = new_stream(), setter = new_stream();
  volatile u64 *flag = pinned(8);
  u64 data = zeros(512);
  // The first launch of a kernel may load it, and loading waits for the device.
  check(LAUNCH(mix, 64, waiter, data, 1));
  check(LAUNCH(await_flag, 1, waiter, (u64)flag));
  check(LAUNCH(mix, 64, waiter, data, 2));
  puts("waiting");
  if (GIVEN("pause")) sleep(15);
  usleep(50000);
  if (GIVEN("kernel"))
    check(LAUNCH(mix, 1, setter, (u64)flag, 1));
  else
    *flag = 1;
  check(cu.StreamSynchronize(waiter));
  printf("%lx\n", checksum(data, 64));
  return finish();
}
