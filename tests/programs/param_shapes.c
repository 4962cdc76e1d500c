// Launches kernels that take a struct between two bytes, each twice. The struct ends where readable memory does.
//   param_shapes           every size and alignment
//   param_shapes pointers  each word of a struct that starts between words points in turn to new pinned memory
#include "gpu.h"
#include <sys/mman.h>

static unsigned char head = 0xaa, tail = 0xbb, *end;

static Handle shaped(int size, int alignment) {
  char ptx[400];
  sprintf(ptx, "%s.entry k(.param .align 1 .b8 head[1], .param .align %d .b8 own[%d], .param .align 1 .b8 tail[1]) {%s}",
          HEADER, alignment, size, REGISTERS "ret;");
  return kernel(ptx, "k");
}

static void go(Handle function, int size, int pointer_at) {
  for (int at = 0; at < size; at++) end[at - size] = at + 1;
  if (pointer_at) memcpy(end - size + pointer_at, &(void *){pinned(4)}, 8);
  void *params[] = {&head, end - size, &tail};
  check(cu.LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, params, NULL));
}

int main(int argc, char **argv) {
  start();
  end = (unsigned char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
  mprotect(end, 4096, PROT_NONE);
  if (GIVEN("pointers"))
    for (int size = 12; size <= 40; size += 4) {
      Handle function = shaped(size, 4);
      for (int at = 4; at + 8 <= size; at += 8) go(function, size, 0), go(function, size, at), check(cu.CtxSynchronize());
    }
  else
    for (int alignment = 1; alignment <= 16; alignment *= 2)
      for (int size = 1; size <= 40; size++) {
        Handle function = shaped(size, alignment);
        go(function, size, 0), go(function, size, 0);
      }
  return finish();
}
