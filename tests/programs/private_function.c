// Launches a library's kernel through a function that no recorded call returns, and ends in a wild write.
#include "kernels.h"

int main(void) {
  start();
  int (*load)(Handle *, const char *, void *, void *, u32, void *, void *, u32) = symbol("cuLibraryLoadData");
  int (*get_kernel)(Handle *, Handle, const char *) = symbol("cuLibraryGetKernel");
  // The C library's own `dlsym` leads past the shim.
  void *(*unseen)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
  int (*get_function)(Handle *, Handle) = unseen(dlopen("libcuda.so.1", RTLD_NOW), "cuKernelGetFunction");
  Handle library, kernel, function;
  check(load(&library, KERNELS, NULL, NULL, 0, NULL, NULL, 0));
  check(get_kernel(&kernel, library, "stamp"));
  check(get_function(&function, kernel));
  check(LAUNCH(function, 1, NULL, zeros(8) + WILD));
  return finish();
}
