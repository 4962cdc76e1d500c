// Shared by the correct programs. Each takes a seed for its input, and prints what it computed.
#pragma once
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define N 1000

static inline unsigned *random_values(void) {
  unsigned *values = malloc(N * sizeof *values);
  for (int i = 0; i < N; i++) values[i] = rand();
  return values;
}

static inline void show(const unsigned *values) {
  unsigned hash = 0;
  for (int i = 0; i < N; i++) hash = hash * 31 + values[i];
  printf("%08x\n", hash);
}

void run(void);

int main(int argc, char **argv) {
  srand(argc > 1 ? atoi(argv[1]) : 0);
  run();
}
