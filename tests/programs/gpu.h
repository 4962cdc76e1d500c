// The driver API for the test programs, which need no toolkit: `cc PROGRAM.c -ldl -pthread`.
// They run on the test driver and on a real GPU alike.
//
// One of these macros picks the way to the driver. Without any, it is `dlsym`.
//   LINKED        its symbols; link with -l:libcuda.so.1
//   PROC_ADDRESS  cuGetProcAddress, with the macro's value as its flags (2 for per-thread streams)
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint32_t u32;
typedef uint64_t u64;
typedef void *Handle;
typedef struct {
  u32 grid[3], block[3], shared;
  Handle stream;
  void *attributes;
  u32 count;
} Config;

#define CALLS(X)                                                                              \
  X(Init, , u32)                                                                              \
  X(GetErrorName, , int, const char **)                                                       \
  X(DeviceGetCount, , int *)                                                                  \
  X(DevicePrimaryCtxRetain, , Handle *, int)                                                  \
  X(CtxSetCurrent, , Handle)                                                                  \
  X(CtxGetDevice, , int *)                                                                    \
  X(CtxSynchronize, , void)                                                                   \
  X(ModuleLoadDataEx, , Handle *, const char *, u32, int *, u64 *)                            \
  X(ModuleGetFunction, , Handle *, Handle, const char *)                                      \
  X(ModuleUnload, , Handle)                                                                   \
  X(FuncGetAttribute, , int *, int, Handle)                                                   \
  X(FuncSetBlockShape, , Handle, int, int, int)                                               \
  X(LaunchKernel, , Handle, u32, u32, u32, u32, u32, u32, u32, Handle, void **, void **)      \
  X(LaunchKernelEx, , const Config *, Handle, void **, void **)                               \
  X(LaunchHostFunc, , Handle, void (*)(void *), void *)                                       \
  X(MemAlloc, _v2, u64 *, size_t)                                                             \
  X(MemFree, _v2, u64)                                                                        \
  X(MemHostAlloc, , u64 *, size_t, u32)                                                       \
  X(MemAllocManaged, , void **, size_t, u32)                                                  \
  X(MemHostRegister, _v2, void *, size_t, u32)                                                \
  X(IpcGetMemHandle, , void *, u64)                                                           \
  X(MemcpyHtoD, _v2, u64, const void *, size_t)                                               \
  X(MemcpyDtoH, _v2, void *, u64, size_t)                                                     \
  X(MemcpyHtoDAsync, _v2, u64, const void *, size_t, Handle)                                  \
  X(MemcpyDtoHAsync, _v2, void *, u64, size_t, Handle)                                        \
  X(MemcpyDtoD, _v2, u64, u64, size_t)                                                        \
  X(MemsetD32, _v2, u64, u32, size_t)                                                         \
  X(StreamCreate, , Handle *, u32)                                                            \
  X(StreamDestroy, _v2, Handle)                                                               \
  X(StreamSynchronize, , Handle)                                                              \
  X(StreamQuery, , Handle)                                                                    \
  X(StreamWaitEvent, , Handle, Handle, u32)                                                   \
  X(EventCreate, , Handle *, u32)                                                             \
  X(EventDestroy, _v2, Handle)                                                                \
  X(EventRecord, , Handle, Handle)                                                            \
  X(EventQuery, , Handle)                                                                     \
  X(EventSynchronize, , Handle)                                                               \
  X(StreamBeginCapture, _v2, Handle, int)                                                     \
  X(StreamEndCapture, , Handle, Handle *)                                                     \
  X(GraphInstantiateWithFlags, , Handle *, Handle, u64)                                       \
  X(GraphLaunch, , Handle, Handle)

#define FIELD(name, version, ...) int (*name)(__VA_ARGS__);
static struct { CALLS(FIELD) } cu;

enum { NOT_READY = 600, NON_BLOCKING = 1, PORTABLE_AND_MAPPED = 3 };

static inline void *symbol(const char *name) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) puts("no driver"), exit(1);
  return dlsym(library, name);
}

#if defined LINKED
#define DECLARE(name, version, ...) int cu##name##version(__VA_ARGS__);
CALLS(DECLARE)
#define FIND(name, version, ...) cu.name = cu##name##version;
#elif defined PROC_ADDRESS
static inline void *proc_address(const char *name) {
  int (*get)(const char *, void **, int, u64, int *) = symbol("cuGetProcAddress_v2");
  void *found = NULL;
  get(name, &found, 12000, PROC_ADDRESS, NULL);
  return found;
}
#define FIND(name, version, ...) cu.name = proc_address("cu" #name);
#else
#define FIND(name, version, ...) cu.name = symbol("cu" #name #version);
#endif

// Prints a status, and returns the exit status that goes with it.
static inline int report(int status) {
  const char *name = "an unknown error";
  cu.GetErrorName(status, &name);
  puts(name);
  return status != 0;
}

static inline void check(int status) {
  if (status) exit(report(status));
}

static inline int finish(void) { return report(cu.CtxSynchronize()); }

static inline Handle use_device(int device) {
  Handle context;
  check(cu.DevicePrimaryCtxRetain(&context, device));
  check(cu.CtxSetCurrent(context));
  return context;
}

static inline Handle start(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  CALLS(FIND)
  check(cu.Init(0));
  return use_device(0);
}

// Whether this word is among the program's arguments.
#define GIVEN(word) given(argv, word)
static inline int given(char **argv, const char *word) {
  while (*++argv)
    if (!strcmp(*argv, word)) return 1;
  return 0;
}

static inline u64 zeros(size_t bytes) {
  u64 memory;
  check(cu.MemAlloc(&memory, bytes));
  check(cu.MemsetD32(memory, 0, bytes / 4));
  check(cu.StreamSynchronize(NULL));
  return memory;
}

static inline void *pinned(size_t bytes) {
  u64 address;
  check(cu.MemHostAlloc(&address, bytes, PORTABLE_AND_MAPPED));
  memset((void *)address, 0, bytes);
  return (void *)address;
}

static inline Handle new_stream(void) {
  Handle stream;
  check(cu.StreamCreate(&stream, NON_BLOCKING));
  return stream;
}

// PTX starts with HEADER, and a kernel's body with REGISTERS. HERE puts the next instructions on this line of C.
#define TEXT(x) #x
#define TEXT_OF(x) TEXT(x)
#define HEADER ".version 7.0\n.target sm_75\n.address_size 64\n.file 1 \"" __FILE__ "\"\n"
#define REGISTERS ".reg .u64 %d<8>; .reg .u32 %w<8>; .reg .pred %p;"
#define HERE "\n.loc 1 " TEXT_OF(__LINE__) " 0\n"

static inline Handle kernel(const char *ptx, const char *name) {
  int line_info = 13;
  u64 yes = 1;
  Handle module, function;
  check(cu.ModuleLoadDataEx(&module, ptx, 1, &line_info, &yes));
  check(cu.ModuleGetFunction(&function, module, name));
  return function;
}

// One block. Each of the kernel's arguments takes 8 bytes. Returns the status.
#define LAUNCH(function, threads, stream, ...) launch(function, threads, stream, (u64[4]){__VA_ARGS__})
static inline int launch(Handle function, u32 threads, Handle stream, u64 values[4]) {
  void *params[] = {values, values + 1, values + 2, values + 3};
  return cu.LaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, params, NULL);
}
