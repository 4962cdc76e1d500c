// Relocatable device code with module variables, a pointer to one in a parameter, the device heap, and a child launch.
// nvcc: -rdc=true -lcudadevrt
#include "feature.cuh"

__device__ unsigned table[N];
__constant__ unsigned weights[4];

__device__ __noinline__ unsigned weigh(unsigned value) { return value * weights[value % 4]; }

__global__ void child(unsigned *values, unsigned *salt) { values[index()] += weigh(table[index()]) + *salt; }

__global__ void parent(unsigned *values) {
  auto salt = static_cast<unsigned *>(malloc(4));
  *salt = values[0];
  child<<<N / 256, 256>>>(values, salt);
}

void run() {
  std::vector<unsigned> host(N);
  randomise(host.data());
  unsigned *values = random_on_device(), *in_module;
  CHECK(cudaMemcpyToSymbol(table, host.data(), BYTES));
  CHECK(cudaMemcpyToSymbol(weights, host.data() + 9, sizeof weights));
  CHECK(cudaGetSymbolAddress((void **)&in_module, table));
  mix<<<ALL(0)>>>(in_module, rand());
  parent<<<1, 1>>>(values);
  show_device(values);
  CHECK(cudaMemcpyFromSymbol(host.data(), table, BYTES));
  show(host.data());
}
