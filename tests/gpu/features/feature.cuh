// Shared by the feature programs. Each is correct, takes a seed for its input, and prints what it computed.
#pragma once
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(call)                                                         \
  do {                                                                      \
    if (int status = (call)) {                                              \
      fprintf(stderr, "line %d: %s gave %d\n", __LINE__, #call, status);    \
      exit(1);                                                              \
    }                                                                       \
  } while (0)

// A driver entry point, so that no program needs the driver in order to link.
#define DRIVER(name) reinterpret_cast<decltype(&name)>(entry_point(#name))

inline void *entry_point(const char *name) {
  void *pointer = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &pointer, CUDA_VERSION, cudaEnableDefault));
  return pointer;
}

constexpr int N = 4096;
constexpr size_t BYTES = N * sizeof(unsigned);

inline void randomise(unsigned *values, size_t count = N) {
  for (size_t i = 0; i < count; i++) values[i] = rand();
}

inline void show(const unsigned *values, size_t count = N) {
  unsigned hash = 0;
  for (size_t i = 0; i < count; i++) hash = hash * 31 + values[i];
  printf("%08x\n", hash);
}

inline unsigned *random_on_device(size_t count = N) {
  std::vector<unsigned> values(count);
  randomise(values.data(), count);
  unsigned *device;
  CHECK(cudaMalloc(&device, count * 4));
  CHECK(cudaMemcpy(device, values.data(), count * 4, cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());
  return device;
}

inline void show_device(const void *device, size_t count = N) {
  std::vector<unsigned> values(count);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(values.data(), device, count * 4, cudaMemcpyDefault));
  show(values.data(), count);
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

__device__ inline unsigned index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Running it twice, or on stale input, gives another result.
__global__ void mix(unsigned *values, unsigned salt) { values[index()] = values[index()] * 2654435761u + salt; }

#define ALL(stream) N / 256, 256, 0, stream

void run();

int main(int argc, char **argv) {
  srand(argc > 1 ? atoi(argv[1]) : 0);
  run();
  CHECK(cudaGetLastError());
}
