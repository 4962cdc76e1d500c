// Data regions, updates in both directions, `always`, scalars and a firstprivate array.
#include "input.h"

void run(void) {
  unsigned *a = random_values(), *b = random_values(), weights[4] = {rand(), rand(), rand(), rand()};
#pragma omp target enter data map(to : b[0 : N])
#pragma omp target data map(tofrom : a[0 : N])
  for (int step = 0; step < 3; step++) {
    unsigned salt = rand();
#pragma omp target teams distribute parallel for firstprivate(weights) map(tofrom : a[0 : N])
    for (int i = 0; i < N; i++) b[i] += a[i] = a[i] * weights[i % 4] + salt;
#pragma omp target update from(a[100 : 50])
    a[120] ^= rand();
    a[900] = 0;  // The device never sees this.
#pragma omp target update to(a[110 : 20])
    weights[step] = b[5] = rand();
#pragma omp target map(always, to : b[0 : 10])
    a[0] += b[5];
  }
#pragma omp target exit data map(from : b[0 : N])
  show(a);
  show(b);
}
