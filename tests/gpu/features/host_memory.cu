// Pinned, mapped and registered memory: staged uploads, a round trip with no wait between, and kernels that work in place.
#include "feature.cuh"

void run() {
  unsigned *device = random_on_device(), *other = random_on_device(), *staging, *mapped, *small;
  CHECK(cudaMallocHost(&staging, 2 * BYTES));
  CHECK(cudaHostAlloc(&mapped, 64 * BYTES, cudaHostAllocMapped));
  CHECK(cudaMallocHost(&small, 4));
  std::vector<unsigned> registered(N + 3);
  CHECK(cudaHostRegister(registered.data() + 3, BYTES, cudaHostRegisterMapped));
  cudaStream_t stream = new_stream();
  randomise(mapped, 64 * N);
  for (int round = 0; round < 4; round++) {
    randomise(staging);
    CHECK(cudaMemcpyAsync(device, staging, BYTES, cudaMemcpyHostToDevice, stream));
    mix<<<ALL(stream)>>>(device, rand());
    CHECK(cudaMemcpyAsync(staging + N, device, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaMemcpyAsync(other, staging + N, BYTES, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyAsync(small, other + round, 4, cudaMemcpyDeviceToHost, stream));
    // The second part is written while the kernel on the first is running.
    for (unsigned *part : {mapped + round * N, mapped + (round + 8) * N}) {
      part[rand() % N] = rand();
      mix<<<ALL(stream)>>>(part, rand());
    }
    randomise(registered.data() + 3);
    mix<<<ALL(stream)>>>(registered.data() + 3, rand());
    while (cudaStreamQuery(stream) == cudaErrorNotReady) {}
    show(staging, 2 * N);
    show(small, 1);
    show(mapped, 64 * N);
    show(registered.data() + 3);
  }
  show_device(other);
  CHECK(cudaHostUnregister(registered.data() + 3));
  CHECK(cudaFreeHost(mapped));
}
