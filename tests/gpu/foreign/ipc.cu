// A child writes to its parent's device memory, and the parent then reads that.
#include <sys/wait.h>
#include <unistd.h>

#include "../features/feature.cuh"

void run() {
  int ends[2], ending;
  cudaIpcMemHandle_t handle;
  CHECK(pipe(ends));
  if (fork() == 0) {
    void *borrowed;
    CHECK(read(ends[0], &handle, sizeof handle) != sizeof handle);
    CHECK(cudaIpcOpenMemHandle(&borrowed, handle, cudaIpcMemLazyEnablePeerAccess));
    mix<<<ALL(0)>>>((unsigned *)borrowed, 7);
    show_device(borrowed);
    CHECK(cudaIpcCloseMemHandle(borrowed));
    exit(0);
  }
  unsigned *values = random_on_device();
  CHECK(cudaIpcGetMemHandle(&handle, values));
  CHECK(write(ends[1], &handle, sizeof handle) != sizeof handle);
  CHECK(wait(&ending) < 0 || ending);
  show_device(values);
}
