// Regions and data constructs with `nowait`, ordered by their dependences.
#include "input.h"

void run(void) {
  unsigned *a = random_values(), *b = random_values();
#pragma omp target enter data map(to : a[0 : N]) nowait depend(out : a[0])
#pragma omp target enter data map(to : b[0 : N]) nowait depend(out : b[0])
  for (int step = 0; step < 4; step++) {
    unsigned salt = rand(), *own = step % 2 ? a : b;
#pragma omp target map(alloc : own[0 : N]) nowait depend(inout : own[0])
    for (int i = 0; i < N; i++) own[i] = own[i] * 5 + salt;
  }
#pragma omp target update from(a[0 : N]) nowait depend(inout : a[0])
#pragma omp target exit data map(from : b[0 : N]) nowait depend(inout : b[0])
#pragma omp taskwait
  show(a);
  show(b);
}
