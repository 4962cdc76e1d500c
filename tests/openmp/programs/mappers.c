// A `declare mapper`, on one struct and on an array of them.
#include "input.h"

struct Vector {
  long length;
  unsigned *values;
};
#pragma omp declare mapper(struct Vector v) map(v, v.values[0 : v.length])

void run(void) {
  struct Vector one = {N, random_values()}, many[3];
  for (int k = 0; k < 3; k++) many[k] = (struct Vector){N - k, random_values()};
#pragma omp target enter data map(to : many[0 : 3])
#pragma omp target map(tofrom : one)
  for (int k = 0; k < 3; k++)
    for (int i = 0; i < many[k].length; i++) one.values[i] += many[k].values[i] *= 3;
#pragma omp target exit data map(from : many[0 : 3])
  show(one.values);
  show(many[2].values);
}
