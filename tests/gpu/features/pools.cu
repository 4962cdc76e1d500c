// Stream-ordered allocation from the default pool and from another, with memory reused across streams.
#include "feature.cuh"

void run() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool;
  CHECK(cudaMemPoolCreate(&pool, &properties));
  unsigned long long keep = 64 << 20;
  CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  cudaStream_t streams[] = {new_stream(), new_stream()};
  unsigned *values[] = {random_on_device(), random_on_device()};
  for (int round = 0; round < 24; round++) {
    unsigned *scratch, *own = values[round % 2];
    cudaStream_t stream = streams[round % 2];
    size_t bytes = BYTES << rand() % 10;
    CHECK(round % 3 ? cudaMallocAsync(&scratch, bytes, stream) : cudaMallocFromPoolAsync(&scratch, bytes, pool, stream));
    CHECK(cudaMemcpyAsync(scratch, own, BYTES, cudaMemcpyDeviceToDevice, stream));
    mix<<<ALL(stream)>>>(scratch, rand());
    CHECK(cudaMemcpyAsync(own, scratch, BYTES, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaFreeAsync(scratch, stream));
  }
  for (auto own : values) show_device(own);
  CHECK(cudaMemPoolTrimTo(pool, 0));
  CHECK(cudaMemPoolDestroy(pool));
}
