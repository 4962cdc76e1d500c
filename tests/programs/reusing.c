// Lies between the shim and the driver. An allocation of 4096 bytes waits for another thread's free and gets its memory.
#include "gpu.h"

_Atomic int is_allocating;
static _Atomic u64 freed;

int cuMemAlloc_v2(u64 *address, size_t bytes) {
  __typeof__(cuMemAlloc_v2) *next = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
  if (bytes != 4096) return next(address, bytes);
  for (is_allocating = 1; !freed;) sched_yield();
  *address = freed, freed = 0;
  return 0;
}

int cuMemFree_v2(u64 address) {
  int (*synchronize)(void) = dlsym(RTLD_NEXT, "cuCtxSynchronize");
  int status = synchronize();
  for (freed = address; freed;) sched_yield();
  return status;
}
