// Kernels that several programs use.
#pragma once
#include "gpu.h"

#define MILLISECOND 1000000ull
// An index that leads far outside any allocation.
#define WILD (1ull << 36)

static const char KERNELS[] = HEADER
    // words[thread] = words[thread] * 3 + addend
    ".entry mix(.param .u64 words, .param .u64 addend) {" REGISTERS
    HERE "ld.param.u64 %d0, [words]; ld.param.u64 %d1, [addend]; mov.u32 %w0, %tid.x;"
    HERE "mul.wide.u32 %d2, %w0, 8; add.u64 %d0, %d0, %d2; ld.global.u64 %d3, [%d0];"
    HERE "mad.lo.u64 %d3, %d3, 3, %d1; st.global.u64 [%d0], %d3; ret; }\n"

    // table[*index] = 1
    ".entry lookup(.param .u64 index, .param .u64 table) {" REGISTERS
    HERE "ld.param.u64 %d0, [index]; ld.param.u64 %d1, [table]; ld.global.u64 %d2, [%d0];"
    HERE "mad.lo.u64 %d1, %d2, 8, %d1; st.global.u64 [%d1], 1; ret; }\n"

    // *word = the time
    ".entry stamp(.param .u64 word) {" REGISTERS
    HERE "ld.param.u64 %d0, [word]; mov.u64 %d1, %globaltimer; st.global.u64 [%d0], %d1; ret; }\n"

    ".entry busy(.param .u64 nanoseconds) {" REGISTERS
    HERE "ld.param.u64 %d0, [nanoseconds]; mov.u64 %d1, %globaltimer; add.u64 %d0, %d0, %d1;"
    HERE "again: mov.u64 %d1, %globaltimer; setp.lt.u64 %p, %d1, %d0; @%p bra again; ret; }\n"

    // Spins until *flag is set. It gives up after 15 seconds, so that a shared GPU is never left spinning.
    ".entry await_flag(.param .u64 flag) {" REGISTERS
    HERE "ld.param.u64 %d0, [flag]; mov.u64 %d1, %globaltimer; add.u64 %d2, %d1, 15000000000;"
    HERE "again: ld.volatile.global.u64 %d3, [%d0]; setp.ne.u64 %p, %d3, 0; @%p ret;"
    "mov.u64 %d1, %globaltimer; setp.lt.u64 %p, %d1, %d2; @%p bra again; ret; }\n";

// Downloads some words, and folds them into one.
static inline u64 checksum(u64 words, size_t count) {
  u64 *copy = malloc(count * 8), sum = 0;
  check(cu.MemcpyDtoH(copy, words, count * 8));
  for (size_t at = 0; at < count; at++) sum = sum * 31 + copy[at];
  free(copy);
  return sum;
}

// Fills memory with bytes that do not compress.
static inline void scramble(u64 *words, size_t count, u64 seed) {
  seed = seed * 2 + 0x9e3779b97f4a7c15;
  for (size_t at = 0; at < count; at++) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    words[at] = seed;
  }
}
