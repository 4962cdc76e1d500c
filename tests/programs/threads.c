// A correct program that starts `argv[1]` short threads, `argv[2]` at a time. Each goes on with the data that an
// earlier one left, so only their joins order their work. A third argument gives their stacks that many KiB.
#include "kernels.h"

enum { MOST = 64 };
static Handle context, mix, streams[MOST];
static u64 data[MOST];

static void *work(void *number) {
  u64 lane = (u64)number % MOST;
  check(cu.CtxSetCurrent(context));
  check(LAUNCH(mix, 4, streams[lane], data[lane], (u64)number));
  check(cu.StreamSynchronize(streams[lane]));
  return (void *)checksum(data[lane], 4);
}

int main(int argc, char **argv) {
  context = start();
  mix = kernel(KERNELS, "mix");
  u64 total = atoi(argv[1]), crowd = atoi(argv[2]), sum = 0;
  for (u64 lane = 0; lane < crowd; lane++) data[lane] = zeros(32), streams[lane] = new_stream();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (argc > 3 && pthread_attr_setstacksize(&attributes, atoi(argv[3]) << 10)) return 1;
  for (u64 round = 0; round < total / crowd; round++) {
    pthread_t threads[MOST];
    for (u64 lane = 0; lane < crowd; lane++)
      pthread_create(threads + lane, &attributes, work, (void *)(round * MOST + lane));
    for (u64 lane = 0; lane < crowd; lane++) {
      void *result;
      pthread_join(threads[lane], &result);
      sum += (u64)result;
    }
  }
  printf("%lx\n", sum);
  return finish();
}
