// Does each of the things that its arguments name, in their order, and exits normally unless one of them ends it.
#include "kernels.h"
#include <signal.h>
#include <sys/wait.h>

static Handle context, mix;
static u64 data, serial;
static int returned;

static void work(void) {
  check(LAUNCH(mix, 64, NULL, data, 1));
  printf("%lx\n", checksum(data, 64));
}

static void fault(void) {
  check(LAUNCH(mix, 64, NULL, data + WILD, 1));
  check(cu.CtxSynchronize());
}

// A download that is never the same twice.
static void download_time(void) {
  u64 word = zeros(8);
  check(LAUNCH(kernel(KERNELS, "stamp"), 1, NULL, word));
  checksum(word, 1);
}

static int free_nonsense(void) { return cu.MemFree(data + 8); }
static void free_nonsense_at_exit(void) { free_nonsense(); }

static void *launch_until_told(void *stop) {
  check(cu.CtxSetCurrent(context));
  for (u64 own = zeros(8); !*(volatile int *)stop; cu.StreamSynchronize(NULL)) check(LAUNCH(mix, 1, NULL, own, 1));
  return NULL;
}

static void *get_stuck(void *unused) {
  check(cu.CtxSetCurrent(context));
  Handle stream = new_stream();
  check(LAUNCH(kernel(KERNELS, "await_flag"), 1, stream, zeros(8)));
  cu.StreamSynchronize(stream);
  return NULL;
}

// Forks while other threads are in calls. Each child makes a call, which the driver refuses, and some run a program.
static void fork_often(void) {
  int stop = 0, failures = 0;
  pthread_t threads[3];
  for (int at = 0; at < 3; at++) pthread_create(threads + at, NULL, launch_until_told, &stop);
  for (int round = 0; round < 40; round++) {
    if (!fork()) {
      alarm(30);
      int is_refused = cu.CtxSynchronize() != 0;
      if (round % 2) execl("/bin/true", "true", NULL);
      exit(!is_refused);
    }
    int status;
    failures += wait(&status) < 0 || status != 0;
  }
  stop = 1;
  for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
  printf("%d children failed\n", failures);
}

static void upload(int megabytes) {
  static u64 piece[1 << 17];
  u64 target = zeros(sizeof piece);
  while (megabytes--) {
    scramble(piece, sizeof piece / 8, serial++);
    check(cu.MemcpyHtoD(target, piece, sizeof piece));
  }
  printf("%lx\n", checksum(target, sizeof piece / 8));
}

// Each launch has other arguments, so that the trace cannot shrink them away.
static void launch_many(int count) {
  for (u64 addend = 1; count--; scramble(&addend, 1, addend)) check(LAUNCH(mix, 1, NULL, data, addend));
  printf("%lx\n", checksum(data, 1));
}

static void step(const char *word) {
  int number = atoi(strchr(word, '=') ? strchr(word, '=') + 1 : "0"), device;
  char handle[64];
#define ON(name) else if (strcspn(word, "=") == strlen(name) && !strncmp(word, name, strlen(name)))
  if (!*word) return;
  ON("work") work();
  ON("launches") launch_many(number);
  ON("upload") upload(number);
  ON("rewind") serial = 0;
  ON("queries") while (number--) check(cu.CtxGetDevice(&device));
  ON("attributes") while (number--) check(cu.FuncGetAttribute(&device, 0, mix));
  ON("time") download_time();
  ON("fault") fault();
  ON("handled-error") report(free_nonsense());
  ON("error") check(free_nonsense());
  ON("error-at-exit") atexit(free_nonsense_at_exit);
  ON("work-at-exit") atexit(work);
  ON("unsupported") check(cu.FuncSetBlockShape(mix, 1, 1, 1));
  ON("share") check(cu.IpcGetMemHandle(handle, data));
  ON("future") check(((int (*)(void))symbol("cuFutureFeature"))());
  ON("close") for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  ON("stuck-thread") pthread_create(&(pthread_t){0}, NULL, get_stuck, NULL);
  ON("forks") fork_often();
  ON("children") printf("%s\n", wait(NULL) < 0 ? "no children" : "a child");
  ON("chdir") check(chdir("/"));
  ON("input") puts("waiting"), getchar();
  ON("sleep") usleep(number * 1000);
  ON("segfault") *(volatile int *)NULL = 0;
  ON("abort") abort();
  ON("return") returned = number;
  ON("exit") exit(number);
  ON("_exit") _exit(number);
  ON("exec") execl("/bin/sleep", "sleep", "2", NULL);
  else printf("no step is called %s\n", word), exit(2);
}

int main(int argc, char **argv) {
  context = start();
  mix = kernel(KERNELS, "mix");
  data = zeros(512);
  while (*++argv) step(*argv);
  return finish() + returned;
}
