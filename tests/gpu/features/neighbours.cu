// Threads that each have pinned memory of their own, for a kernel to work in and for downloads. Two share the legacy
// stream, two use their own default streams, and two create theirs.
#include <thread>

#include "feature.cuh"

void run() {
  constexpr int THREADS = 6, WORDS = 32;
  std::vector<unsigned> sums(THREADS);
  std::vector<std::thread> threads;
  for (unsigned &sum : sums) {
    threads.emplace_back([&sum, number = threads.size(), salt = rand(), device = random_on_device()] {
      cudaStream_t stream = number < 2 ? cudaStreamLegacy : number < 4 ? cudaStreamPerThread : new_stream();
      unsigned *block;
      CHECK(cudaHostAlloc(&block, 2 * WORDS * 4, cudaHostAllocMapped));
      memset(block, 0, 2 * WORDS * 4);
      for (unsigned round = 0; round < 200; round++) {
        block[round % WORDS] += round;
        mix<<<1, WORDS, 0, stream>>>(block, salt);
        CHECK(cudaMemcpyAsync(device, block, WORDS * 4, cudaMemcpyHostToDevice, stream));
        mix<<<1, WORDS, 0, stream>>>(device, salt);
        CHECK(cudaMemcpyAsync(block + WORDS, device, WORDS * 4, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        sum += block[WORDS + round % WORDS];
      }
    });
  }
  for (auto &thread : threads) thread.join();
  show(sums.data(), THREADS);
}
