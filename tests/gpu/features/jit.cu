// PTX that the driver compiles: loaded with options, from a file and through the linker, and launched with `extra`.
// nvcc: -gencode=arch=compute_80,code=compute_80
#include "feature.cuh"

static const char PTX[] = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 values, .param .u32 salt) {
  .reg .u64 at;
  .reg .u32 value, term;
  ld.param.u64 at, [values];
  ld.param.u32 term, [salt];
  ld.global.u32 value, [at];
  mad.lo.u32 value, value, 7, term;
  st.global.u32 [at], value;
})";

void run() {
  unsigned *values = random_on_device();
  mix<<<ALL(0)>>>(values, rand());
  CUmodule modules[3];
  char log[256];
  CUjit_option options[] = {CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS};
  void *settings[] = {log, (void *)sizeof log, (void *)32};
  CHECK(DRIVER(cuModuleLoadDataEx)(&modules[0], PTX, 3, options, settings));

  char path[] = "/tmp/jit-XXXXXX";
  FILE *file = fdopen(mkstemp(path), "w");
  fputs(PTX, file);
  fclose(file);
  CHECK(DRIVER(cuModuleLoad)(&modules[1], path));
  remove(path);

  CUlinkState linker;
  void *cubin;
  size_t size;
  CHECK(DRIVER(cuLinkCreate)(0, nullptr, nullptr, &linker));
  CHECK(DRIVER(cuLinkAddData)(linker, CU_JIT_INPUT_PTX, (void *)PTX, sizeof PTX, "add", 0, nullptr, nullptr));
  CHECK(DRIVER(cuLinkComplete)(linker, &cubin, &size));
  CHECK(DRIVER(cuModuleLoadData)(&modules[2], cubin));
  CHECK(DRIVER(cuLinkDestroy)(linker));

  for (CUmodule module : modules) {
    CUfunction add;
    CHECK(DRIVER(cuModuleGetFunction)(&add, module, "add"));
    struct { unsigned *values; unsigned salt; } buffer{values, (unsigned)rand()};
    size = 12;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    CHECK(DRIVER(cuLaunchKernel)(add, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    show_device(values);
    CHECK(DRIVER(cuModuleUnload)(module));
  }
}
