// Launches many kernels by many routes. Kernel N is `kN` and has 1 + N % 3 parameters, which count up from a number that
// tells its launch's kernel and route. The argument picks what varies: kernels, stacks, order, reloads, overlap
// or signals.
#include "gpu.h"
#include <signal.h>

enum { KERNEL_COUNT = 3000, TURNS = 14 };

static Handle context, module, functions[KERNEL_COUNT];
static int newest;

static void load(int first, int count) {
  char *ptx = malloc(200 * (count + 1)), *end = stpcpy(ptx, HEADER), name[16];
  const char *more[] = {"", ", .param .u64 b", ", .param .u64 b, .param .u64 c"};
  for (int n = first; n < first + count; n++) end += sprintf(end, ".entry k%d(.param .u64 a%s) { ret; }\n", n, more[n % 3]);
  check(cu.ModuleLoadDataEx(&module, ptx, 0, NULL, NULL));
  for (int n = first; n < first + count; n++) {
    sprintf(name, "k%d", newest = n);
    check(cu.ModuleGetFunction(functions + n, module, name));
  }
  free(ptx);
}

static inline __attribute__((always_inline)) void turn(u64 n, u32 route, int done);
static __attribute__((noipa)) void left(u64 n, u32 route, int done) { turn(n, route, done); }
static __attribute__((noipa)) void right(u64 n, u32 route, int done) { turn(n, route, done); }

static __attribute__((noipa)) void arrive(u64 n, u32 route) {
  u64 first = n << 32 | route, values[] = {first, first + 1, first + 2};
  void *params[] = {values, values + 1, values + 2, NULL};
  // Whoever takes this for a kernel with more parameters crashes.
  params[1 + n % 3] = (void *)8;
  check(cu.LaunchKernel(functions[n], 1, 1, 1, 1, 1, 1, 0, NULL, params, NULL));
}

// Each bit of the route is a frame, the lowest outermost. All routes end at the same depth of the stack.
static inline void turn(u64 n, u32 route, int done) {
  if (done == TURNS) arrive(n, route);
  else (route >> done & 1 ? right : left)(n, route, done + 1);
}

static __attribute__((noipa)) void go(u64 n, u32 route, int times) {
  while (times--) turn(n, route, 0);
}

static void *start_thread(void *work) {
  check(cu.CtxSetCurrent(context));
  ((void (*)(void))work)();
  return NULL;
}

static void on_thread(void (*work)(void)) {
  pthread_t thread;
  pthread_create(&thread, NULL, start_thread, work);
  pthread_join(thread, NULL);
}

static void launch_newest(void) { go(newest, 0, 3); }
static void launch_at_signal(int number) { launch_newest(); }
static void unload(void) { check(cu.ModuleUnload(module)); }

static void load_next(void) {
  load(newest + 1, 1);
  if (functions[newest] != functions[newest - 1]) puts("the handle did not come back"), exit(1);
}

static void reload(void) { unload(), load_next(); }
static void load_and_launch(void) { load_next(), launch_newest(); }
static void load_and_launch_on_thread(void) { on_thread(load_and_launch); }

int main(int argc, char **argv) {
  context = start();
  if (GIVEN("kernels")) {
    load(0, KERNEL_COUNT);
    for (int at = 0; at < 3 * KERNEL_COUNT; at++) go(at % KERNEL_COUNT, 0, 1);
  }
  if (GIVEN("stacks")) {
    load(0, 3);
    for (int at = 0; at < 2 * 9000; at++) go(at % 3, at % 9000, 1 + at / 9000);
  }
  if (GIVEN("order")) {
    load(0, 3);
    // Every hundred launches, the loop gets another length and another stride through its routes.
    for (int at = 0; at < 10000; at++) go(at / 7 % 3, at % (2 + at / 100 % 5) * (1 + at / 100 % 3) % 7 << 11, 1);
  }
  if (GIVEN("reloads")) {
    load(2, 1);
    for (int step = 0; step < 18; step++) {
      launch_newest();
      if (step % 3 == 0) on_thread(launch_newest);
      if (step % 3 == 1) step % 2 ? on_thread(reload) : reload();
    }
  }
  // With `late_unload.c`: another thread has the handle back before the unloading one is out of its call.
  if (GIVEN("overlap")) {
    *(void **)dlsym(RTLD_DEFAULT, "after_unload") = load_and_launch_on_thread;
    load(2, 1);
    for (int round = 0; round < 3; round++) launch_newest(), unload();
  }
  if (GIVEN("signals")) {
    load(0, 1);
    signal(SIGUSR1, launch_at_signal);
    raise(SIGUSR1);
  }
  return finish();
}
