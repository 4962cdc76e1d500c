// uploads new|repeated pinned|pageable COUNT
// Uploads random bytes once, and then COUNT times more. Prints the time of day before and after those.
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

constexpr size_t BYTES = 256 << 20, WORDS = BYTES / 8;

static void check(cudaError_t error) {
  if (error) fprintf(stderr, "%s\n", cudaGetErrorName(error)), exit(1);
}

static void print_time() {
  printf("at %.6f\n", std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  uint64_t *host = nullptr, *device;
  if (!strcmp(argv[2], "pinned")) check(cudaMallocHost(&host, BYTES));
  if (!host) host = (uint64_t *)malloc(BYTES);
  check(cudaMalloc(&device, BYTES));
  std::mt19937_64 random;
  for (size_t word = 0; word < WORDS; word++) host[word] = random();
  for (int upload = 0; upload <= atoi(argv[3]); upload++) {
    if (upload == 1) print_time();
    // One word in every 64 KiB is enough to make each piece new.
    if (!strcmp(argv[1], "new"))
      for (size_t word = 0; word < WORDS; word += 8192) host[word] = random();
    check(cudaMemcpy(device, host, BYTES, cudaMemcpyHostToDevice));
  }
  check(cudaDeviceSynchronize());
  print_time();
}
