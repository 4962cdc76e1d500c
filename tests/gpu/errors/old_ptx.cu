// Built as PTX for an older architecture only, so the driver compiles it at each start.
// nvcc: -gencode=arch=compute_75,code=compute_75
#include "../cases/wild_write.cu"
