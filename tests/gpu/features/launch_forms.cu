// Cooperative and cluster launches, and every launch attribute that changes how a kernel runs.
#include <cooperative_groups.h>

#include "feature.cuh"

__global__ void rotate_grid(unsigned *values) {
  unsigned value = values[(index() + 777) % N];
  cooperative_groups::this_grid().sync();
  values[index()] = value + index();
}

__global__ void swap_in_cluster(unsigned *values) {
  extern __shared__ unsigned own[];
  auto cluster = cooperative_groups::this_cluster();
  own[threadIdx.x] = values[index()];
  cluster.sync();
  values[index()] = cluster.map_shared_rank(own, cluster.block_rank() ^ 1)[threadIdx.x] + cluster.num_blocks();
  cluster.sync();
}

__global__ void dependent(unsigned *values, unsigned salt) {
  cudaGridDependencySynchronize();
  values[index()] = values[index()] * 3 + salt;
}

void run() {
  unsigned *values = random_on_device();
  cudaStream_t stream = new_stream();
  void *arguments[] = {&values};
  CHECK(cudaLaunchCooperativeKernel(rotate_grid, N / 256, 256, arguments, 0, stream));

  cudaLaunchAttribute attributes[10] = {};
  auto set = [&, count = 0](cudaLaunchAttributeID id) mutable -> cudaLaunchAttributeValue & {
    attributes[count].id = id;
    return attributes[count++].val;
  };
  cudaEvent_t started, triggered;
  CHECK(cudaEventCreateWithFlags(&started, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&triggered, cudaEventDisableTiming));
  set(cudaLaunchAttributeCooperative).cooperative = 1;
  set(cudaLaunchAttributeClusterDimension).clusterDim = {4, 1, 1};
  set(cudaLaunchAttributeClusterSchedulingPolicyPreference).clusterSchedulingPolicyPreference = cudaClusterSchedulingPolicySpread;
  set(cudaLaunchAttributePreferredSharedMemoryCarveout).sharedMemCarveout = 50;
  set(cudaLaunchAttributeAccessPolicyWindow).accessPolicyWindow = {values, BYTES, 1, cudaAccessPropertyStreaming, cudaAccessPropertyNormal};
  set(cudaLaunchAttributePriority).priority = -1;
  set(cudaLaunchAttributeMemSyncDomain).memSyncDomain = cudaLaunchMemSyncDomainRemote;
  set(cudaLaunchAttributeLaunchCompletionEvent).launchCompletionEvent = {started, 0};
  set(cudaLaunchAttributeProgrammaticEvent).programmaticEvent = {triggered, 0, 0};
  set(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
  auto config = [&](int first, unsigned count, size_t shared) { return cudaLaunchConfig_t{N / 256, 256, shared, stream, attributes + first, count}; };
  auto cooperative = config(0, 1, 0), clustered = config(1, 3, 100 << 10), with_events = config(4, 5, 0), overlapped = config(9, 1, 0);
  CHECK(cudaLaunchKernelEx(&cooperative, rotate_grid, values));
  CHECK(cudaFuncSetAttribute(swap_in_cluster, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
  CHECK(cudaLaunchKernelEx(&clustered, swap_in_cluster, values));
  CHECK(cudaLaunchKernelEx(&with_events, mix, values, rand()));
  CHECK(cudaLaunchKernelEx(&overlapped, dependent, values, rand()));
  CHECK(cudaEventSynchronize(started));
  show_device(values);
}
