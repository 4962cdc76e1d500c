// Every device computes, and passes its result to the next. With one device, that is itself.
#include "feature.cuh"

void run() {
  int count;
  CHECK(cudaGetDeviceCount(&count));
  unsigned *previous = random_on_device();
  for (int step = 1; step <= 2 * count; step++) {
    int from = (step - 1) % count, device = step % count;
    cudaEvent_t ready;
    CHECK(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));
    mix<<<ALL(0)>>>(previous, rand());
    CHECK(cudaEventRecord(ready));
    CHECK(cudaSetDevice(device));
    unsigned *own = random_on_device();
    cudaStream_t stream = new_stream();
    CHECK(cudaStreamWaitEvent(stream, ready));
    CHECK(cudaMemcpyPeerAsync(own, device, previous, from, BYTES / 2, stream));
    mix<<<ALL(stream)>>>(own, rand());
    show_device(previous = own);
  }
}
