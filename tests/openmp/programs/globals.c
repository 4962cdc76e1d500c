// Variables that are declared for the target: one with an initial value, one that is updated, and one that is linked.
#include "input.h"

#pragma omp declare target
unsigned factor = 7, table[N];
#pragma omp end declare target
unsigned linked[N];
#if __clang_major__ >= 16  // Earlier releases crash on it by themselves.
#pragma omp declare target link(linked)
#endif

void run(void) {
  for (int i = 0; i < N; i++) table[i] = rand(), linked[i] = rand();
  factor = 1;  // The device keeps its 7.
#pragma omp target update to(table)
#pragma omp target teams distribute parallel for map(tofrom : linked)
  for (int i = 0; i < N; i++) linked[i] ^= table[i] *= factor;
#pragma omp target update from(table)
  show(table);
  show(linked);
}
