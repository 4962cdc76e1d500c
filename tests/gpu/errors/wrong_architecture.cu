// Built for another architecture only, with no PTX to fall back on.
// nvcc: -gencode=arch=compute_80,code=sm_80
#include "../cases/wild_write.cu"
