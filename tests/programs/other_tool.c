// Another preloaded tool. It wraps a driver call and `malloc`, and says at exit how many launches it saw.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static int launches;

int cuLaunchKernel(void *f, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void *params,
                   void *extra) {
  __typeof__(cuLaunchKernel) *next = dlsym(RTLD_NEXT, "cuLaunchKernel");
  launches++;
  return next(f, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
}

void *malloc(size_t len) {
  static void *(*next)(size_t);
  if (!next) next = dlsym(RTLD_NEXT, "malloc");
  return next(len);
}

__attribute__((destructor)) static void report(void) {
  if (launches) printf("the other tool saw %d launches\n", launches);
}
