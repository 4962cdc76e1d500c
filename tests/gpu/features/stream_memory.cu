// Streams that order each other, and answer the host, through words in memory.
#include "feature.cuh"

void run() {
  unsigned *values = random_on_device(), *flag = random_on_device(), *answer;
  CHECK(cudaHostAlloc(&answer, 8, cudaHostAllocMapped));
  answer[0] = answer[1] = 0;
  mix<<<ALL(0)>>>(values, 0);
  CHECK(cudaMemset(flag, 0, 4));
  CHECK(cudaDeviceSynchronize());
  cudaStream_t first = new_stream(), second = new_stream();
  for (unsigned turn = 1; turn <= 3; turn++) {
    mix<<<ALL(first)>>>(values, rand());
    CHECK(DRIVER(cuStreamWriteValue32)(first, (CUdeviceptr)flag, turn, 0));
    CUstreamBatchMemOpParams batch[2] = {};
    batch[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, (CUdeviceptr)flag, {turn}};
    batch[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)answer, {(unsigned)rand()}};
    CHECK(DRIVER(cuStreamBatchMemOp)(second, 2, batch, 0));
    mix<<<ALL(second)>>>(values, rand());
    CHECK(cudaStreamSynchronize(second));
    show(answer, 2);
  }
  show_device(values);
}
