// Makes the mistake that its first argument names. With `fixed` it does the same work without it.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  int (*free_host)(void *) = symbol("cuMemFreeHost");
  int fixed = GIVEN("fixed");
  Handle mix = kernel(KERNELS, "mix"), first = new_stream(), second = new_stream();
  u64 data = zeros(512), *staging = pinned(1024);
  if (GIVEN("overrun")) {
    check(cu.MemcpyHtoD(data, staging, fixed ? 512 : 520));
  } else if (GIVEN("freed")) {
    if (!fixed) check(cu.MemFree(data));
    check(LAUNCH(mix, 64, first, data, 1));
  } else if (GIVEN("destroyed")) {
    if (!fixed) check(cu.StreamDestroy(first));
    check(LAUNCH(mix, 64, first, data, 1));
  } else {
    check(cu.MemcpyHtoDAsync(data, staging, 512, first));
    if (fixed) check(cu.StreamSynchronize(first));
    if (GIVEN("changed")) staging[0] = 1;
    if (GIVEN("released")) check(free_host(staging));
    if (GIVEN("unordered")) check(LAUNCH(mix, 64, second, data, 1));
  }
  return finish();
}
