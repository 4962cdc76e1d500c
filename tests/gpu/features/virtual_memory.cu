// Reserved addresses, with memory mapped into them, unmapped, and mapped again elsewhere.
#include "feature.cuh"

void run() {
  constexpr size_t PAGE = 2 << 20;
  unsigned *source = random_on_device();
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base;
  CUmemGenericAllocationHandle memory;
  CHECK(DRIVER(cuMemAddressReserve)(&base, 64 * PAGE, 0, 0, 0));
  CHECK(DRIVER(cuMemCreate)(&memory, PAGE, &properties, 0));
  for (int round = 0; round < 3; round++) {
    CUdeviceptr at = base + rand() % 64 * PAGE;
    CHECK(DRIVER(cuMemMap)(at, PAGE, 0, memory, 0));
    CHECK(DRIVER(cuMemSetAccess)(at, PAGE, &access, 1));
    if (round == 0) CHECK(cudaMemcpy((void *)at, source, BYTES, cudaMemcpyDefault));
    mix<<<ALL(0)>>>((unsigned *)at, rand());
    show_device((void *)at);
    CHECK(DRIVER(cuMemUnmap)(at, PAGE));
  }
  CHECK(DRIVER(cuMemRelease)(memory));
  CHECK(DRIVER(cuMemAddressFree)(base, 64 * PAGE));
}
