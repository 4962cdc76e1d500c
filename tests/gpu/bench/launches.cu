// Times empty launches of a four-argument kernel, from as many threads as the argument says.
// Each line of input asks for one round, so that the benchmark can interleave several such processes.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int LAUNCHES = 10'000;

__global__ void empty(int *, long, float, int) {}

static void launch_all(cudaStream_t stream) {
  for (int i = 0; i < LAUNCHES; i++) empty<<<1, 1, 0, stream>>>(nullptr, i, 1.0f, 2);
  cudaStreamSynchronize(stream);
}

static double round_ns(const std::vector<cudaStream_t> &streams) {
  auto start = std::chrono::steady_clock::now();
  if (streams.size() == 1) {
    launch_all(streams[0]);
  } else {
    std::vector<std::thread> threads;
    for (auto stream : streams) threads.emplace_back(launch_all, stream);
    for (auto &thread : threads) thread.join();
  }
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / LAUNCHES / streams.size();
}

int main(int argc, char **argv) {
  std::vector<cudaStream_t> streams(argc > 1 ? atoi(argv[1]) : 1);
  for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  for (int i = 0; i < 4; i++) round_ns(streams);
  puts("ready");
  char line[16];
  while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) printf("ns %.1f\n", round_ns(streams));
  return cudaDeviceSynchronize() != cudaSuccess;
}
