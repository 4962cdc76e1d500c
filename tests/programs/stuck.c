// `await_flag` spins on a flag that nobody sets. The program waits for it in a call, unless given:
//   poll     it polls instead
//   helper   a second thread waits too
//   abandon  it exits without waiting
#include "kernels.h"

static Handle context;

static void *wait_too(void *unused) {
  check(cu.CtxSetCurrent(context));
  cu.CtxSynchronize();
  return NULL;
}

int main(int argc, char **argv) {
  context = start();
  Handle mix = kernel(KERNELS, "mix"), await_flag = kernel(KERNELS, "await_flag"), stream = new_stream();
  u64 data = zeros(512), flag = zeros(8);
  check(LAUNCH(mix, 64, stream, data, 1));
  check(LAUNCH(await_flag, 1, stream, flag));
  check(LAUNCH(mix, 64, stream, data, 2));
  if (GIVEN("abandon")) return 0;
  pthread_t helper;
  if (GIVEN("helper")) pthread_create(&helper, NULL, wait_too, NULL);
  puts("waiting");
  while (GIVEN("poll") && cu.StreamQuery(stream) == NOT_READY) usleep(1000);
  return report(cu.StreamSynchronize(stream));
}
