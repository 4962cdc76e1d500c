// Explicit nodes of each kind, a child graph, a clone, and changes to an executable graph.
#include "feature.cuh"

static void refill(void *values) { randomise(static_cast<unsigned *>(values)); }

void run() {
  unsigned *device = random_on_device(), *other = random_on_device(), *pinned, salt = rand();
  CHECK(cudaMallocHost(&pinned, BYTES));
  std::vector<unsigned> pageable(N);
  void *arguments[] = {&device, &salt};
  cudaKernelNodeParams kernel{(void *)mix, N / 256, 256, 0, arguments, nullptr};

  cudaGraph_t child, graph, clone;
  cudaGraphNode_t inner, host, upload, fill, launch, nested, download;
  CHECK(cudaGraphCreate(&child, 0));
  CHECK(cudaGraphAddKernelNode(&inner, child, nullptr, 0, &kernel));
  CHECK(cudaGraphCreate(&graph, 0));
  cudaHostNodeParams function{refill, pinned};
  CHECK(cudaGraphAddHostNode(&host, graph, nullptr, 0, &function));
  CHECK(cudaGraphAddMemcpyNode1D(&upload, graph, &host, 1, device, pinned, BYTES, cudaMemcpyHostToDevice));
  cudaMemsetParams memset{device, 0, (unsigned)rand(), 4, 100, 1};
  CHECK(cudaGraphAddMemsetNode(&fill, graph, &upload, 1, &memset));
  CHECK(cudaGraphAddKernelNode(&launch, graph, &fill, 1, &kernel));
  CHECK(cudaGraphAddChildGraphNode(&nested, graph, &launch, 1, child));
  CHECK(cudaGraphAddMemcpyNode1D(&download, graph, &nested, 1, pageable.data(), device, BYTES, cudaMemcpyDeviceToHost));
  CHECK(cudaGraphClone(&clone, graph));
  CHECK(cudaGraphNodeFindInClone(&launch, launch, clone));

  cudaGraphExec_t exec;
  cudaStream_t stream = new_stream();
  CHECK(cudaGraphInstantiate(&exec, clone));
  for (int round = 0; round < 4; round++) {
    CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
    show(pageable.data());
    salt = rand();
    arguments[0] = round % 2 ? &device : &other;
    CHECK(cudaGraphExecKernelNodeSetParams(exec, launch, &kernel));
    CHECK(cudaGraphNodeSetEnabled(exec, launch, round != 1));
  }
  show_device(device);
  show_device(other);
}
