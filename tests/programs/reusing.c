// Lies between the shim and the driver. Once `is_reusing` is set, a call for memory, a stream or an event waits until
// another thread gives one back, and gets that.
#include "gpu.h"

_Atomic int is_reusing, is_waiting;
static _Atomic u64 given_back;

static int hand_out(void *result) {
  for (is_waiting = 1; !given_back;) sched_yield();
  *(u64 *)result = given_back, is_reusing = 0, given_back = 0;
  return 0;
}

static int give_back(u64 old) {
  int (*synchronize)(void) = dlsym(RTLD_NEXT, "cuCtxSynchronize");
  int status = synchronize();
  for (given_back = old; given_back;) sched_yield();
  // The other thread goes on first.
  usleep(20000);
  return status;
}

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int cuMemAlloc_v2(u64 *address, size_t bytes) { return is_reusing ? hand_out(address) : NEXT(cuMemAlloc_v2)(address, bytes); }
int cuStreamCreate(Handle *stream, u32 flags) { return is_reusing ? hand_out(stream) : NEXT(cuStreamCreate)(stream, flags); }
int cuEventCreate(Handle *event, u32 flags) { return is_reusing ? hand_out(event) : NEXT(cuEventCreate)(event, flags); }
int cuMemFree_v2(u64 address) { return give_back(address); }
int cuStreamDestroy_v2(Handle stream) { return give_back((u64)stream); }
int cuEventDestroy_v2(Handle event) { return give_back((u64)event); }
