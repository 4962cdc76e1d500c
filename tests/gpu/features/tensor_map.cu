// A tensor map, passed by value, through which a kernel stores a tile.
#include "feature.cuh"

__global__ void store_tile(const __grid_constant__ CUtensorMap map, unsigned salt) {
  __shared__ alignas(128) unsigned tile[256];
  tile[threadIdx.x] = threadIdx.x * salt;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (threadIdx.x != 0) return;
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %1}], [%2];"
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
               :: "l"(&map), "r"(16), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory");
}

void run() {
  unsigned *values = random_on_device();
  CUtensorMap map;
  cuuint64_t size[] = {64, 64}, stride[] = {256};
  cuuint32_t box[] = {16, 16}, step[] = {1, 1};
  CHECK(DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, values, size, stride, box, step, {}, {}, {}, {}));
  store_tile<<<1, 256>>>(map, rand());
  show_device(values);
}
