// Stream capture with a fork and a join, pinned copies inside the graph, and an update from a second capture.
#include "feature.cuh"

void run() {
  unsigned *in, *out, *first = random_on_device(), *second = random_on_device();
  CHECK(cudaMallocHost(&in, BYTES));
  CHECK(cudaMallocHost(&out, BYTES));
  cudaStream_t stream = new_stream(), side = new_stream();
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  cudaGraphExec_t exec = nullptr;
  for (int version = 0; version < 2; version++) {
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMemcpyAsync(first, in, BYTES, cudaMemcpyHostToDevice, stream));
    CHECK(cudaEventRecord(event, stream));
    CHECK(cudaStreamWaitEvent(side, event));
    mix<<<ALL(side)>>>(second, rand());
    mix<<<ALL(stream)>>>(first, rand());
    CHECK(cudaEventRecord(event, side));
    CHECK(cudaStreamWaitEvent(stream, event));
    CHECK(cudaMemcpyAsync(out, first, BYTES, cudaMemcpyDeviceToHost, stream));
    cudaGraph_t graph;
    CHECK(cudaStreamEndCapture(stream, &graph));
    cudaGraphExecUpdateResultInfo info;
    CHECK(exec ? cudaGraphExecUpdate(exec, graph, &info) : cudaGraphInstantiate(&exec, graph));
    CHECK(cudaGraphDestroy(graph));
    for (int launch = 0; launch < 3; launch++) {
      randomise(in);
      CHECK(cudaGraphLaunch(exec, stream));
      CHECK(cudaStreamSynchronize(stream));
      show(out);
    }
  }
  show_device(second);
}
