// Kernels that wait for a flag which the host sets: before its wait, from another thread during it, and in answer to the kernel.
#include <chrono>
#include <thread>

#include "feature.cuh"

__global__ void exchange(volatile unsigned *flags, unsigned turn, unsigned *values) {
  flags[16] = turn;
  __threadfence_system();
  for (auto start = now_ns(); flags[0] != turn && now_ns() - start < 4'000'000'000ull;) {}
  values[turn] += flags[0] == turn ? flags[1] : 0;
}

void run() {
  unsigned *values = random_on_device();
  volatile unsigned *flags;
  CHECK(cudaHostAlloc(&flags, 256, cudaHostAllocMapped));
  flags[0] = flags[16] = 0;
  for (unsigned turn = 1; turn <= 6; turn++) {
    auto release = [=, salt = rand()] {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      flags[1] = salt;
      flags[0] = turn;
    };
    exchange<<<1, 1>>>(flags, turn, values);
    std::thread helper([&] { turn % 3 == 0 ? release() : void(); });
    while (turn % 3 == 1 && flags[16] != turn) {}
    if (turn % 3 != 0) release();
    CHECK(cudaDeviceSynchronize());
    helper.join();
  }
  show_device(values);
}
