// A correct program whose kernel takes as many milliseconds as its argument says. With `think`, the host sleeps
// meanwhile, so that its wait is short.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  u64 milliseconds = atoi(argv[1]);
  check(LAUNCH(kernel(KERNELS, "busy"), 1, NULL, milliseconds * MILLISECOND));
  puts("waiting");
  if (GIVEN("think")) usleep(milliseconds * 1000);
  return finish();
}
