// A library that makes a context for itself, as an MPI or a profiler may.
#include "gpu.h"

void warm_up(void) { start(); }
