#include <cuda.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// An address is a number here, also where the driver takes a pointer.
#pragma GCC diagnostic ignored "-Wint-conversion"
#pragma GCC diagnostic ignored "-Wincompatible-pointer-types"

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)

static void check(CUresult result, const char *call, int line) {
  const char *name = "an unknown error";
  if (result == CUDA_SUCCESS) return;
  cuGetErrorName(result, &name);
  printf("%s from %.*s on line %d\n", name, (int)strcspn(call, "("), call, line);
  exit(1);
}

static void give_up(const char *what, const char *subject) {
  printf("cannot %s %s\n", what, subject);
  exit(2);
}

static void hung(int signal) {
  static const char message[] = "hang: the GPU did not finish in time\n";
  _exit(write(1, message, sizeof message - 1) < 0 ? 2 : 1);
}

// A file's bytes, with a zero after them.
static inline void *load(const char *path, size_t size) {
  FILE *file = fopen(path, "rb");
  char *bytes = calloc(size + 1, 1);
  if (!file || !bytes || fread(bytes, 1, size, file) != size) give_up("read", path);
  fclose(file);
  return bytes;
}
//: memory
// Pointers hide in parameters and data, so memory is mapped at the addresses that the original program had.
enum { PAGE = 2 << 20 };
static struct { CUdeviceptr start; int users; } pages[PAGES];

static void reserve(CUdeviceptr start, size_t size) {
  CUdeviceptr got;
  CHECK(cuMemAddressReserve(&got, size, 0, start, 0));
  if (got != start) give_up("reserve", "the recorded addresses");
}

static int *users(CUdeviceptr page) {
  int at = 0;
  while (pages[at].start && pages[at].start != page) at++;
  pages[at].start = page;
  return &pages[at].users;
}

static inline void allocate(CUdeviceptr start, size_t size, CUmemLocationType home) {
  CUdevice device;
  CHECK(cuCtxGetDevice(&device));
  CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, device}, host = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = home == gpu.type ? gpu : host};
  for (CUdeviceptr page = start / PAGE * PAGE; page < start + size; page += PAGE) {
    CUmemGenericAllocationHandle memory;
    if ((*users(page))++) continue;
    CHECK(cuMemCreate(&memory, PAGE, &properties, 0));
    CHECK(cuMemMap(page, PAGE, 0, memory, 0));
    CHECK(cuMemRelease(memory));
    CHECK(cuMemSetAccess(page, PAGE, &(CUmemAccessDesc){gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    if (home != gpu.type) CHECK(cuMemSetAccess(page, PAGE, &(CUmemAccessDesc){host, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
  }
}

// Like cuMemFree, it waits for the device.
static inline void release(CUdeviceptr start, size_t size) {
  CHECK(cuCtxSynchronize());
  for (CUdeviceptr page = start / PAGE * PAGE; page < start + size; page += PAGE)
    if (!--*users(page)) CHECK(cuMemUnmap(page, PAGE));
}
//: hold
// Keeps a stream busy for a while. That changes only the timing, so a correct program passes all the same.
static const char SPIN[] =
    ".version 7.0\n.target sm_50\n.address_size 64\n"
    ".entry spin(.param .u64 ns) { .reg .u64 %d<2>; .reg .pred %p;\n"
    "  ld.param.u64 %d0, [ns]; mov.u64 %d1, %globaltimer; add.u64 %d0, %d0, %d1;\n"
    "  again: mov.u64 %d1, %globaltimer; setp.lt.u64 %p, %d1, %d0; @%p bra again; ret; }\n";

static void hold(CUfunction spin, CUstream stream, uint64_t ns) {
  CHECK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL));
}

// Loading may wait for the device, so it is done before any work.
static CUfunction load_spin(void) {
  CUmodule module;
  CUfunction spin;
  CHECK(cuModuleLoadData(&module, SPIN));
  CHECK(cuModuleGetFunction(&spin, module, "spin"));
  hold(spin, NULL, 0);
  return spin;
}
