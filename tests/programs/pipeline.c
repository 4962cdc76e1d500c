// A correct program: uploads, two streams joined by events, polls, and four downloads. Its argument seeds its input.
#include "kernels.h"

enum { WORDS = 64, BYTES = WORDS * 8 };

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix"), busy = kernel(KERNELS, "busy");
  Handle first = new_stream(), second = new_stream(), mixed, landed;
  check(cu.EventCreate(&mixed, 0));
  check(cu.EventCreate(&landed, 0));
  u64 input[WORDS], data = zeros(BYTES), *output = pinned(BYTES), sum = 0;
  scramble(input, WORDS, argc > 1 ? atoi(argv[1]) : getpid());
  check(cu.MemcpyHtoDAsync(data, input, BYTES, first));
  for (int step = 1; step <= 3; step++) {
    // The delay makes a replay that loses the order between the streams go wrong.
    check(LAUNCH(busy, 1, first, 10 * MILLISECOND));
    check(LAUNCH(mix, WORDS, first, data, step));
    check(cu.EventRecord(mixed, first));
    check(cu.StreamWaitEvent(second, mixed, 0));
    u64 packed[] = {data, 100 * step}, size = sizeof packed;
    void *extra[] = {(void *)1, packed, (void *)2, &size, NULL};
    check(cu.LaunchKernel(mix, 1, 1, 1, WORDS, 1, 1, 0, second, NULL, extra));
    check(cu.MemcpyDtoHAsync(output, data, BYTES, second));
    check(cu.EventRecord(landed, second));
    while (cu.EventQuery(landed) == NOT_READY) usleep(100);
    sum += output[step];
  }
  check(LAUNCH(mix, WORDS, NULL, data, 7));
  printf("%lx\n", sum + checksum(data, WORDS));
  check(cu.MemFree(data));
  return finish();
}
