// Host functions that fill a buffer whose upload is already queued, and that tell the program of a download.
#include <atomic>

#include "feature.cuh"

static std::atomic<int> delivered;

static void refill(void *values) { randomise(static_cast<unsigned *>(values)); }
static void announce(cudaStream_t, cudaError_t, void *) { delivered++; }

void run() {
  unsigned *device = random_on_device(), *in, *out;
  CHECK(cudaMallocHost(&in, BYTES));
  CHECK(cudaMallocHost(&out, BYTES));
  cudaStream_t stream = new_stream();
  for (int round = 1; round <= 5; round++) {
    for (int launch = 0; launch < 20; launch++) mix<<<ALL(stream)>>>(device, round);
    CHECK(cudaLaunchHostFunc(stream, refill, in));
    CHECK(cudaMemcpyAsync(device, in, BYTES / 2, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyAsync(out, device, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamAddCallback(stream, announce, nullptr, 0));
    while (delivered < round) {}
    show(out);
    out[0]++;
    CHECK(cudaMemcpyAsync(device, out, BYTES, cudaMemcpyHostToDevice, stream));
  }
  show_device(device);
}
