// A child that is forked before CUDA starts, one that is forked after and only runs a shell, and an exec of this program.
#include <sys/wait.h>
#include <unistd.h>

#include "feature.cuh"

static void compute() {
  unsigned *values = random_on_device();
  mix<<<ALL(0)>>>(values, rand());
  show_device(values);
  fflush(stdout);
}

void run() {
  if (getenv("FORK_EXEC_AGAIN")) return compute();
  if (fork() == 0) {
    compute();
    _exit(0);
  }
  int status, children = 0;
  while (wait(&status) > 0) children++;
  compute();
  if (fork() == 0) execl("/bin/sh", "sh", "-c", "echo child", nullptr);
  while (wait(&status) > 0) children++;
  printf("%d children\n", children);
  compute();
  setenv("FORK_EXEC_AGAIN", "1", 1);
  execl("/proc/self/exe", "again", "7", nullptr);
}
