// Threads that come and go, each with its own default stream, allocating at the same time.
// nvcc: --default-stream=per-thread
#include <thread>

#include "feature.cuh"

void run() {
  constexpr int THREADS = 6;
  std::vector<unsigned> host(THREADS * N);
  randomise(host.data(), host.size());
  for (int wave = 0; wave < 3; wave++) {
    std::vector<std::thread> threads;
    for (int number = 0; number < THREADS; number++) {
      threads.emplace_back([own = host.data() + number * N, salt = rand(), number] {
        unsigned *device;
        CHECK(cudaMalloc(&device, BYTES << number));
        CHECK(cudaMemcpy(device, own, BYTES, cudaMemcpyHostToDevice));
        for (int launch = 0; launch < 50; launch++) mix<<<ALL(0)>>>(device, salt);
        CHECK(cudaMemcpy(own, device, BYTES, cudaMemcpyDeviceToHost));
        CHECK(cudaFree(device));
      });
    }
    for (auto &thread : threads) thread.join();
  }
  show(host.data(), host.size());
}
