// Arrays, with a texture and a surface on them, and a texture on linear memory.
#include "feature.cuh"

__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t line, cudaSurfaceObject_t out) {
  unsigned x = index() % 64, y = index() / 64;
  surf2Dwrite(tex2D<unsigned>(image, y, x) + tex1Dfetch<unsigned>(line, index()), out, x * 4, y);
}

void run() {
  std::vector<unsigned> host(N);
  randomise(host.data());
  auto format = cudaCreateChannelDesc<unsigned>();
  cudaResourceDesc from{cudaResourceTypeArray}, to{cudaResourceTypeArray}, linear{cudaResourceTypeLinear};
  CHECK(cudaMallocArray(&from.res.array.array, &format, 64, 64));
  CHECK(cudaMallocArray(&to.res.array.array, &format, 64, 64, cudaArraySurfaceLoadStore));
  CHECK(cudaMemcpy2DToArray(from.res.array.array, 0, 0, host.data(), 256, 256, 64, cudaMemcpyHostToDevice));
  linear.res.linear = {random_on_device(), format, BYTES};
  cudaTextureDesc sampling{};
  cudaTextureObject_t image, line;
  cudaSurfaceObject_t out;
  CHECK(cudaCreateTextureObject(&image, &from, &sampling, nullptr));
  CHECK(cudaCreateTextureObject(&line, &linear, &sampling, nullptr));
  CHECK(cudaCreateSurfaceObject(&out, &to));
  sample<<<ALL(0)>>>(image, line, out);
  CHECK(cudaMemcpy2DFromArray(host.data(), 256, to.res.array.array, 0, 0, 256, 64, cudaMemcpyDeviceToHost));
  show(host.data());
  CHECK(cudaDestroyTextureObject(image));
  CHECK(cudaDestroySurfaceObject(out));
  CHECK(cudaFreeArray(from.res.array.array));
}
