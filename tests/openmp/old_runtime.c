// Built twice: as a library that has the names of LLVM 11's runtime, whose arguments differ, and as a program that uses it.
#include <stdint.h>
#include <stdio.h>

void __tgt_register_lib(void *descriptor);
int __tgt_target_teams_mapper(int64_t device, void *entry, int count, void **bases, void **args, int64_t *sizes,
                              int64_t *types, void **mappers, int teams, int threads);

#ifdef LIBRARY
void __tgt_register_lib(void *descriptor) { printf("registered %p\n", descriptor); }

int __tgt_target_teams_mapper(int64_t device, void *entry, int count, void **bases, void **args, int64_t *sizes,
                              int64_t *types, void **mappers, int teams, int threads) {
  return device + count + teams * threads;
}
#else
int main(void) {
  __tgt_register_lib((void *)8);
  printf("%d\n", __tgt_target_teams_mapper(-1, (void *)16, 3, 0, 0, 0, 0, 0, 5, 8));
}
#endif
