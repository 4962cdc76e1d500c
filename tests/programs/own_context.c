// Makes a context of its own. Given a library, it starts that first, as a large program would.
#include "gpu.h"

int main(int argc, char **argv) {
  if (argc > 1) ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "warm_up"))();
  CALLS(FIND)
  int (*create)(Handle *, u32, int) = symbol("cuCtxCreate_v2");
  Handle context;
  check(cu.Init(0));
  check(create(&context, 0, 0));
  return finish();
}

#ifdef _OPENMP
// That the program has a region at all makes libomptarget take the primary context before `main`.
void never_called(int *word) {
#pragma omp target map(word[0 : 1])
  ++*word;
}
#endif
