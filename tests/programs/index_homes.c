// `lookup` reads an index that earlier kernels have put out of bounds. The argument says where the index lives:
//   pinned      in pinned memory
//   staged      in device memory, after a round trip through pinned memory in which the host spoils it
//   variable    in a variable of the module, whose address the program asks for
//   hidden      in such a variable, which only kernels name
//   expandable  in the second of two mappings that touch, with the kernel given the first
// With `flaky` the index is in device memory, and its kernel uses it only in every other run or so.
#include "kernels.h"

enum { PAGE = 2 << 20, STEPS = 100 };

static const char OWN[] = HEADER
    ".global .u64 position;\n"
    // position += step
    ".entry advance(.param .u64 step) {" REGISTERS
    HERE "ld.param.u64 %d0, [step]; ld.global.u64 %d1, [position]; add.u64 %d1, %d1, %d0;"
    HERE "st.global.u64 [position], %d1; ret; }\n"

    // table[position] = 1
    ".entry lookup_position(.param .u64 table) {" REGISTERS
    HERE "ld.param.u64 %d1, [table]; ld.global.u64 %d2, [position];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.global.u64 [%d1], 1; ret; }\n"

    // table[block[PAGE / 8]] = 1
    ".entry lookup_beyond(.param .u64 block, .param .u64 table) {" REGISTERS
    HERE "ld.param.u64 %d0, [block]; ld.param.u64 %d1, [table]; ld.global.u64 %d2, [%d0+2097152];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.global.u64 [%d1], 1; ret; }\n"

    // if (a bit of the clock) table[*index] = 1
    ".entry lookup_sometimes(.param .u64 index, .param .u64 table) {" REGISTERS
    HERE "mov.u64 %d3, %globaltimer; and.b64 %d3, %d3, 8192; setp.eq.u64 %p, %d3, 0; @%p ret;"
    HERE "ld.param.u64 %d0, [index]; ld.param.u64 %d1, [table]; ld.global.u64 %d2, [%d0];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.global.u64 [%d1], 1; ret; }\n";

#define CALL(name, ...) check(((int (*)())symbol(name))(__VA_ARGS__))

// Addresses that get their memory a page at a time, as an allocator with expandable segments does it.
static u64 expandable(void) {
  const int on_device[8] = {1, 0, 1, 0}, read_write[3] = {1, 0, 3};
  u64 start, memory, page = PAGE, zero = 0;
  CALL("cuMemAddressReserve", &start, 16 * page, zero, zero, zero);
  for (u64 at = start; at < start + 2 * page; at += page) {
    CALL("cuMemCreate", &memory, page, on_device, zero);
    CALL("cuMemMap", at, page, zero, memory, zero);
    CALL("cuMemSetAccess", at, page, read_write, (u64)1);
    check(cu.MemsetD32(at, 0, page / 4));
  }
  return start;
}

static Handle function(Handle module, const char *name) {
  Handle found;
  check(cu.ModuleGetFunction(&found, module, name));
  return found;
}

static void in_variable(Handle module, u64 table, int is_named) {
  u64 address, bytes, first = 1;
  if (is_named) {
    CALL("cuModuleGetGlobal_v2", &address, &bytes, module, "position");
    check(cu.MemcpyHtoD(address, &first, 8));
  }
  Handle advance = function(module, "advance");
  for (int step = 0; step < STEPS; step++) LAUNCH(advance, 1, NULL, WILD / STEPS);
  LAUNCH(function(module, "lookup_position"), 1, NULL, table);
}

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix"), lookup = kernel(KERNELS, "lookup"), module;
  check(cu.ModuleLoadDataEx(&module, OWN, 0, NULL, NULL));
  u64 table = zeros(512), other = zeros(512);
  if (GIVEN("variable") || GIVEN("hidden")) {
    in_variable(module, table, GIVEN("variable"));
    return finish();
  }
  u64 block = GIVEN("pinned") ? (u64)pinned(8) : GIVEN("expandable") ? expandable() : zeros(8);
  for (int step = 0; step < STEPS; step++) LAUNCH(mix, 64, NULL, other, step);
  if (GIVEN("staged")) {
    u64 *staging = pinned(8);
    check(cu.MemcpyDtoHAsync(staging, block, 8, NULL));
    check(cu.CtxSynchronize());
    *staging += WILD;
    check(cu.MemcpyHtoDAsync(block, staging, 8, NULL));
  } else {
    LAUNCH(mix, 1, NULL, GIVEN("expandable") ? block + PAGE : block, WILD);
  }
  if (GIVEN("expandable")) lookup = function(module, "lookup_beyond");
  if (GIVEN("flaky")) lookup = function(module, "lookup_sometimes"), check(cu.CtxSynchronize());
  LAUNCH(lookup, 1, NULL, block, table);
  return finish();
}
