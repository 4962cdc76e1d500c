// Memory from `omp_target_alloc`, the copy routines, `use_device_ptr`, and a device pointer inside mapped data.
#include "input.h"

void run(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  unsigned *values = random_values(), *mapped = random_values();
  for (int step = 0; step < 2; step++) {
    unsigned *raw = omp_target_alloc(N * 4, device), *inner = raw + 10;
    unsigned long stored[1] = {(unsigned long)raw};
    omp_target_memcpy(raw, values, N * 4, 0, 0, device, host);
#pragma omp target is_device_ptr(inner) map(to : stored)
    for (int i = 0; i < N - 10; i++) inner[i] += ((unsigned *)stored[0])[i];
#pragma omp target data map(tofrom : mapped[0 : N])
#pragma omp target data use_device_ptr(mapped)
    omp_target_memcpy(mapped, raw, 400, 40, 80, device, device);
    size_t volume[] = {5, 20}, from[] = {2, 3}, to[] = {1, 0}, shape[] = {10, 100};
    omp_target_memcpy_rect(values, raw, 4, 2, volume, to, from, shape, shape, host, device);
    omp_target_free(raw, device);
  }
  show(values);
  show(mapped);
}
