// A graph's own allocations, captured and explicit, and a conditional node.
#include "feature.cuh"

__global__ void count_down(cudaGraphConditionalHandle loop, unsigned *left) { cudaGraphSetConditional(loop, --*left > 0); }

static void launch_twice(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, graph));
  for (int launch = 0; launch < 2; launch++) CHECK(cudaGraphLaunch(exec, stream));
}

void run() {
  unsigned *values = random_on_device(), *scratch;
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&scratch, BYTES, stream));
  CHECK(cudaMemcpyAsync(scratch, values, BYTES, cudaMemcpyDeviceToDevice, stream));
  mix<<<ALL(stream)>>>(scratch, rand());
  CHECK(cudaMemcpyAsync(values, scratch, BYTES, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaFreeAsync(scratch, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  launch_twice(graph, stream);
  show_device(values);

  CHECK(cudaGraphCreate(&graph, 0));
  cudaMemAllocNodeParams allocation{};
  allocation.poolProps.allocType = cudaMemAllocationTypePinned;
  allocation.poolProps.location.type = cudaMemLocationTypeDevice;
  allocation.bytesize = 4;
  cudaGraphNode_t allocate, set, loop, release;
  CHECK(cudaGraphAddMemAllocNode(&allocate, graph, nullptr, 0, &allocation));
  cudaMemsetParams rounds{allocation.dptr, 0, 2u + rand() % 5, 4, 1, 1};
  CHECK(cudaGraphAddMemsetNode(&set, graph, &allocate, 1, &rounds));
  cudaGraphNodeParams conditional{cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&conditional.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  conditional.conditional.type = cudaGraphCondTypeWhile;
  conditional.conditional.size = 1;
  CHECK(cudaGraphAddNode(&loop, graph, &set, nullptr, 1, &conditional));
  cudaGraph_t body = conditional.conditional.phGraph_out[0];
  CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  mix<<<ALL(stream)>>>(values, rand());
  count_down<<<1, 1, 0, stream>>>(conditional.conditional.handle, static_cast<unsigned *>(allocation.dptr));
  CHECK(cudaStreamEndCapture(stream, &body));
  CHECK(cudaGraphAddMemFreeNode(&release, graph, &loop, 1, allocation.dptr));
  launch_twice(graph, stream);
  show_device(values);
}
