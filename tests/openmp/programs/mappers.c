// A `declare mapper`, in a data construct and in a region.
#include "input.h"

struct Vector {
  long length;
  unsigned *values;
};
#pragma omp declare mapper(struct Vector v) map(v, v.values[0 : v.length])

void run(void) {
  struct Vector sum = {N, random_values()}, term = {N - rand() % 9, random_values()};
#pragma omp target enter data map(to : term)
#pragma omp target map(tofrom : sum) map(alloc : term)
  for (int i = 0; i < term.length; i++) sum.values[i] += term.values[i] *= 3;
#pragma omp target exit data map(from : term)
  show(sum.values);
  show(term.values);
}
