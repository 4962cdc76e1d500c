// A correct program whose kernels work on pinned, registered and managed memory, which the host changes between
// rounds. With `function`, a host function changes it between two kernels as well. Each round's result is downloaded.
#include "kernels.h"

enum { WORDS = 64, BYTES = WORDS * 8 };

static void change(void *words) { ((u64 *)words)[1] += getpid(); }

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix");
  void *managed, *registered = aligned_alloc(4096, 4096);
  check(cu.MemAllocManaged(&managed, BYTES, 1));
  check(cu.MemHostRegister(registered, 4096, PORTABLE_AND_MAPPED));
  u64 *kinds[] = {pinned(BYTES), registered, managed}, copy = zeros(BYTES);
  for (int round = 0; round < 6; round++) {
    u64 *words = kinds[round % 3];
    scramble(words, WORDS, getpid() + round);
    check(LAUNCH(mix, WORDS, NULL, (u64)words, round));
    if (GIVEN("function") && words != managed) check(cu.LaunchHostFunc(NULL, change, words));
    check(LAUNCH(mix, WORDS, NULL, (u64)words, round));
    check(cu.MemcpyDtoD(copy, (u64)words, BYTES));
    checksum(copy, WORDS);
  }
  return finish();
}
