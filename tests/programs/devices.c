// Works on every device. With `wild`, a kernel on the last one faults, and the program never waits for it.
#include "kernels.h"

int main(int argc, char **argv) {
  Handle first = start();
  int count;
  check(cu.DeviceGetCount(&count));
  for (int device = 0; device < count; device++) {
    use_device(device);
    Handle mix = kernel(KERNELS, "mix");
    u64 data = zeros(512);
    check(LAUNCH(mix, 64, NULL, data, device + 1));
    printf("%lx\n", checksum(data, 64));
    if (GIVEN("wild") && device == count - 1) check(LAUNCH(mix, 64, NULL, data + WILD, 0));
  }
  check(cu.CtxSetCurrent(first));
  return finish();
}
