// Times empty launches of a four-argument kernel, from as many threads as the first argument says.
// Each line of input asks for one round, so that the benchmark can interleave several such processes.
//
// A second argument changes the setting:
//   driver   launch with cuLaunchKernel, and not through the runtime
//   pending  each round starts with an upload from pinned memory, which only the round's end waits for
//   exposed  one early kernel has been given a small block of pinned memory
//   holding  one early kernel has been given 4 GiB of pinned memory, and some managed memory
//   passing  every kernel is given the pinned memory
#include <cuda.h>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

static int launches;
static int *argument, *staging, *device;
static decltype(&cuLaunchKernel) driver_launch;

__global__ void empty(int *, long, float, int) {}

static void check(cudaError_t error) {
  if (error) fprintf(stderr, "%s\n", cudaGetErrorName(error)), exit(1);
}

static void launch_by_driver(cudaStream_t stream) {
  cudaFunction_t function;
  check(cudaGetFuncBySymbol(&function, (void *)empty));
  long i;
  float one = 1;
  int two = 2;
  void *params[] = {&argument, &i, &one, &two};
  for (i = 0; i < launches; i++) driver_launch(function, 1, 1, 1, 1, 1, 1, 0, stream, params, nullptr);
}

static void launch_all(cudaStream_t stream) {
  if (staging) check(cudaMemcpyAsync(device, staging, 4096, cudaMemcpyHostToDevice, stream));
  if (driver_launch)
    launch_by_driver(stream);
  else
    for (int i = 0; i < launches; i++) empty<<<1, 1, 0, stream>>>(argument, i, 1.0f, 2);
  check(cudaStreamSynchronize(stream));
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
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / launches / streams.size();
}

static void set_up(const std::string &setting) {
  if (setting == "driver")
    check(cudaGetDriverEntryPointByVersion("cuLaunchKernel", (void **)&driver_launch, 12000, cudaEnableLegacyStream));
  if (setting == "pending") check(cudaMallocHost(&staging, 4096)), check(cudaMalloc(&device, 4096));
  if (setting == "exposed") {
    int *pinned;
    check(cudaMallocHost(&pinned, 4));
    empty<<<1, 1>>>(pinned, 0, 0, 0);
  }
  if (setting == "holding" || setting == "passing") {
    int *pinned, *managed;
    check(cudaMallocHost(&pinned, 4ull << 30));
    check(cudaMallocManaged(&managed, 32 << 20));
    for (int *memory : {managed, pinned}) empty<<<1, 1>>>(memory, 0, 0, 0);
    check(cudaDeviceSynchronize());
    if (setting == "passing") argument = pinned;
  }
}

int main(int argc, char **argv) {
  // Any tool moves the driver's data within the heap, which can matter by luck. So every process gets a random shift.
  [[maybe_unused]] void *volatile shift = malloc(4096 + std::random_device()() % 4096);
  std::vector<cudaStream_t> streams(argc > 1 ? atoi(argv[1]) : 1);
  for (auto &stream : streams) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  launches = streams.size() == 1 ? 30'000 : 10'000;
  set_up(argc > 2 ? argv[2] : "");
  for (int i = 0; i < 2; i++) round_ns(streams);
  puts("ready");
  char line[16];
  while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) printf("ns %.1f\n", round_ns(streams));
  check(cudaDeviceSynchronize());
}
