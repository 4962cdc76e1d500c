// Several host threads that offload at once.
#include "input.h"

void run(void) {
  unsigned *values[4];
  for (int k = 0; k < 4; k++) values[k] = random_values();
#pragma omp parallel for num_threads(4)
  for (int k = 0; k < 4; k++)
    for (int step = 0; step < 20; step++) {
      unsigned *own = values[k];
#pragma omp target map(tofrom : own[0 : N])
      for (int i = 0; i < N; i++) own[i] = own[i] * 3 + step;
    }
  for (int k = 0; k < 4; k++) show(values[k]);
}
