// Stands in as `libcuda.so` in front of the test driver. LLVM 16 accepts a driver only if it has these old names too.
#define UNSUPPORTED(name) int name(void) { return 801; }
UNSUPPORTED(cuDeviceTotalMem)
UNSUPPORTED(cuMemAlloc)
UNSUPPORTED(cuMemAllocHost)
UNSUPPORTED(cuMemFree)
UNSUPPORTED(cuMemcpyDtoDAsync)
UNSUPPORTED(cuMemcpyDtoHAsync)
UNSUPPORTED(cuMemcpyHtoD)
UNSUPPORTED(cuMemcpyHtoDAsync)
UNSUPPORTED(cuModuleGetGlobal)
UNSUPPORTED(cuMemcpyDtoH)
