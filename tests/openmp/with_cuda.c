// OpenMP regions and CUDA runtime calls that take turns at the same device memory.
#include <cuda_runtime_api.h>

#include "programs/input.h"

void run(void) {
  unsigned *values = random_values(), *mapped = random_values(), *device;
  cudaMalloc((void **)&device, N * 4);
  cudaMemcpy(device, values, N * 4, cudaMemcpyHostToDevice);
#pragma omp target data map(tofrom : mapped[0 : N])
  for (int step = 0; step < 3; step++) {
    cudaMemset(device + step * 10, rand(), 40);
    cudaDeviceSynchronize();
#pragma omp target teams distribute parallel for is_device_ptr(device)
    for (int i = 0; i < N; i++) mapped[i] += device[i] *= 3;
  }
  if (cudaMemcpy(values, device, N * 4, cudaMemcpyDeviceToHost) != cudaSuccess) exit(1);
  show(values);
  show(mapped);
}
