// Managed memory that the host and kernels take turns at, reached through a pointer that is itself in managed memory.
#include "feature.cuh"

struct Job {
  unsigned *values;
  unsigned salt;
};

__managed__ unsigned bias;

__global__ void collect(const unsigned *values, unsigned *count, unsigned *out) {
  atomicAdd(out + atomicAdd(count, 1) / N, values[index()]);
}

__global__ void follow(const Job *job, unsigned *out) { out[index()] += job->values[index()] += job->salt + bias; }

void run() {
  Job *job;
  unsigned *out = random_on_device();
  CHECK(cudaMallocManaged(&job, sizeof *job));
  CHECK(cudaMallocManaged(&job->values, BYTES));
  randomise(job->values);
  CHECK(cudaMemAdvise(job, sizeof *job, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0}));
  for (int round = 0; round < 4; round++) {
    job->salt = rand();
    job->values[rand() % N] = rand();
    bias = rand();
    if (round == 2) CHECK(cudaMemPrefetchAsync(job->values, BYTES, {cudaMemLocationTypeDevice, 0}, 0));
    follow<<<ALL(0)>>>(job, out);
    follow<<<ALL(0)>>>(job, out);
    show_device(out);
  }
  // The host puts back just what was there before the kernel.
  unsigned *count;
  CHECK(cudaMallocManaged(&count, sizeof *count));
  for (int round = 0; round < 3; round++) {
    *count = 0;
    collect<<<ALL(0)>>>(job->values, count, out);
    show_device(out);
  }
  show_device(job->values);
  CHECK(cudaFree(job->values));
}
