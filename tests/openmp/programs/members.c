// A struct whose pointer members are mapped with it.
#include "input.h"

struct Pair {
  unsigned salt, *in, *out;
};

void run(void) {
  struct Pair pair = {rand(), random_values(), random_values()};
  for (int step = 0; step < 2; step++) {
#pragma omp target teams distribute parallel for map(tofrom : pair, pair.out[0 : N]) map(to : pair.in[0 : N])
    for (int i = 0; i < N; i++) pair.out[i] += pair.in[N - 1 - i] * pair.salt;
    pair.in[step] = pair.salt = rand();
  }
  show(pair.out);
}
