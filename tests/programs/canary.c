// Puts a secret, its first argument's first 8 bytes, everywhere that a program's data can go, and then faults.
#include "gpu.h"

static const char *PTX = HEADER
    ".entry keep(.param .u64 to, .param .u64 value) {" REGISTERS
    "ld.param.u64 %d0, [to]; ld.param.u64 %d1, [value]; st.global.u64 [%d0], %d1; ret; }";

static void ignore(void *data) {}

static void fill(u64 *words, size_t bytes, u64 secret) {
  for (size_t word = 0; word < bytes / 8; word++) words[word] = secret;
}

int main(int argc, char **argv) {
  enum { BYTES = 4096 };
  u64 secret, pageable[BYTES / 8], *managed;
  memcpy(&secret, argv[1], 8);
  start();
  Handle keep = kernel(PTX, "keep"), stream = new_stream();
  u64 device = zeros(BYTES), *staging = pinned(BYTES);
  check(cu.MemAllocManaged((void **)&managed, BYTES, 1));

  // Asking only for a variable's size allocates nothing, so small numbers do not become pointers.
  Handle module;
  size_t size;
  check(cu.ModuleLoadDataEx(&module, HEADER ".global .u64 table;\n", 0, NULL, NULL));
  check(((int (*)(u64 *, size_t *, Handle, const char *))symbol("cuModuleGetGlobal_v2"))(NULL, &size, module, "table"));
  check(LAUNCH(keep, 1, NULL, device, 7));

  // The second launch of a kernel takes another path through the shim.
  for (int i = 0; i < 2; i++) check(LAUNCH(keep, 1, NULL, device, secret));
  check(cu.MemsetD32(device, secret, BYTES / 4));
  check(cu.LaunchHostFunc(NULL, ignore, (void *)secret));

  // The driver reads only the first word of this attribute's value.
  u64 priority[9];
  fill(priority, sizeof priority, secret);
  priority[0] = 8, priority[1] = 0;
  void *params[] = {&device, &secret};
  Config config = {{1, 1, 1}, {1, 1, 1}, .attributes = priority, .count = 1};
  for (int i = 0; i < 2; i++) check(cu.LaunchKernelEx(&config, keep, params, NULL));

  fill(pageable, BYTES, secret);
  check(cu.MemcpyHtoD(device, pageable, 8));
  check(cu.MemcpyHtoD(device, pageable, BYTES));
  check(cu.MemcpyDtoH(pageable, device, BYTES));
  check(cu.MemcpyHtoDAsync(device, staging, BYTES, stream));
  fill(staging, BYTES, secret);
  check(cu.StreamSynchronize(stream));
  fill(managed, BYTES, secret);
  check(LAUNCH(keep, 1, NULL, (u64)managed, secret));
  check(LAUNCH(keep, 1, NULL, (u64)staging, secret));
  check(cu.CtxSynchronize());

  u64 freed = zeros(8 << 20);
  check(cu.MemFree(freed));
  LAUNCH(keep, 1, NULL, freed + 16, secret);
  return finish();
}
