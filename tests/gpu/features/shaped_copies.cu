// 2D, 3D and batched copies and fills, from and to pageable and pinned memory.
#include "feature.cuh"

void run() {
  std::vector<unsigned> host(8 * N);
  randomise(host.data(), host.size());
  unsigned *plane, *pinned;
  size_t pitch;
  CHECK(cudaMallocPitch(&plane, &pitch, 200, 40));
  CHECK(cudaMallocHost(&pinned, 2 * BYTES));
  randomise(pinned, 2 * N);
  CHECK(cudaMemset2D(plane, pitch, rand(), 200, 40));
  CHECK(cudaMemcpy2D(plane, pitch, host.data() + 5, 260, 120, 30, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy2DAsync(pinned, 256, plane, pitch, 200, 40, cudaMemcpyDeviceToHost));
  CHECK(cudaDeviceSynchronize());
  show(pinned);

  cudaPitchedPtr volume;
  CHECK(cudaMalloc3D(&volume, make_cudaExtent(64, 8, 4)));
  cudaMemcpy3DParms in{}, out{};
  in.srcPtr = out.dstPtr = make_cudaPitchedPtr(host.data(), 96, 96, 12);
  in.dstPtr = out.srcPtr = volume;
  in.srcPos = make_cudaPos(8, 2, 1);
  out.dstPos = make_cudaPos(16, 1, 9);
  in.extent = out.extent = make_cudaExtent(64, 8, 4);
  in.kind = out.kind = cudaMemcpyDefault;
  CHECK(cudaMemcpy3D(&in));
  CHECK(cudaMemcpy3D(&out));
  show(host.data());

  unsigned *device = random_on_device();
  cudaStream_t stream = new_stream();
  void *targets[] = {device, device + 2000, pinned + N};
  const void *sources[] = {pinned, host.data(), device + 3000};
  size_t sizes[] = {4000, 2000, 1000}, first = 0;
  cudaMemcpyAttributes attributes{cudaMemcpySrcAccessOrderStream};
  CHECK(cudaMemcpyBatchAsync(targets, sources, sizes, 3, &attributes, &first, 1, stream));
  cudaMemcpy3DBatchOp tile{};
  tile.src.type = tile.dst.type = cudaMemcpyOperandTypePointer;
  tile.src.op.ptr = {pinned + 100, 64, 0};
  tile.dst.op.ptr = {device + 1200, 40, 0};
  tile.extent = make_cudaExtent(32, 10, 1);
  tile.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  CHECK(cudaMemcpy3DBatchAsync(1, &tile, 0, stream));
  show_device(device);
  show(pinned + N);
}
