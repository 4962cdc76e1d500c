// A library whose constructor makes the process's first GPU call, while the loader holds its lock.
#include "kernels.h"

__attribute__((constructor)) static void set_up(void) { start(); }

int run(void) { return checksum(zeros(8), 1); }
