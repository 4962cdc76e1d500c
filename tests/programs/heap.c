// Has a malloc of its own, and says how often a preloaded offtrace has called it. Then it uploads its heap and its
// stack, with whatever has been left lying there.
#include "kernels.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

static void *callers[1 << 20];
static size_t calls;
#define NOTE_CALLER callers[__atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED) % (1 << 20)] = __builtin_return_address(0)

void *malloc(size_t size) { return NOTE_CALLER, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return NOTE_CALLER, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return NOTE_CALLER, __libc_realloc(old, size); }
int posix_memalign(void **block, size_t align, size_t size) { return NOTE_CALLER, !(*block = __libc_memalign(align, size)); }

static __attribute__((noinline)) void upload_stack(u64 to) {
  char unset[32 << 10], *volatile from = unset;
  check(cu.MemcpyHtoD(to, from, sizeof unset));
}

int main(void) {
  char *volatile heap = malloc(1);
  start();
  upload_stack(zeros(32 << 10));
  Handle mix = kernel(KERNELS, "mix");
  check(LAUNCH(mix, 8, NULL, (u64)pinned(4 << 20), 1));
  check(cu.CtxSynchronize());

  static char copy[1 << 20];
  size_t size = (char *)sbrk(0) - heap, by_offtrace = 0;
  memcpy(copy, heap, size < sizeof copy ? size : sizeof copy);
  check(cu.MemcpyHtoD(zeros(sizeof copy), copy, sizeof copy));
  for (size_t at = 0; at < 1 << 20 && callers[at]; at++) {
    Dl_info caller;
    by_offtrace += dladdr(callers[at], &caller) && strstr(caller.dli_fname, "libofftrace.so");
  }
  printf("%s calls of malloc, %zu by offtrace\n", calls ? "some" : "no", by_offtrace);
  return finish();
}
