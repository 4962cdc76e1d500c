// A second context beside the primary one, a copy between the two, and a reset of the device.
#include "feature.cuh"

void run() {
  for (int life = 0; life < 2; life++) {
    unsigned *first = random_on_device(), *pinned;
    CHECK(cudaMallocHost(&pinned, BYTES));
    randomise(pinned);
    mix<<<ALL(0)>>>(pinned, rand());
    CUcontext primary, created;
    CHECK(DRIVER(cuCtxGetCurrent)(&primary));
    CHECK(DRIVER(cuCtxCreate)(&created, nullptr, 0, 0));
    unsigned *second = random_on_device();
    mix<<<ALL(0)>>>(second, rand());
    CHECK(DRIVER(cuMemcpyPeer)((CUdeviceptr)first, primary, (CUdeviceptr)second, created, BYTES / 2));
    show_device(second);
    CHECK(DRIVER(cuCtxDestroy)(created));
    mix<<<ALL(0)>>>(first, rand());
    show_device(first);
    show(pinned);
    CHECK(cudaDeviceReset());
  }
}
