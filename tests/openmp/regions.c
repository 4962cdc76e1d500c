// Times small target regions inside a data region.
// Each line of input asks for one round, so that the benchmark can interleave several such processes.
#include <omp.h>
#include <stdio.h>

#define REGIONS 10000

static double round_ns(double *field) {
  double start = omp_get_wtime();
  for (int step = 0; step < REGIONS; step++) {
#pragma omp target
    field[step % 64] += step;
  }
  return (omp_get_wtime() - start) * 1e9 / REGIONS;
}

int main(void) {
  double storage[64] = {0}, *field = storage;
  char line[16];
#pragma omp target data map(tofrom : field[0 : 64])
  {
    for (int i = 0; i < 4; i++) round_ns(field);
    puts("ready");
    while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) printf("ns %.1f\n", round_ns(field));
  }
}
