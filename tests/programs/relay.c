// After a line of input, threads take turns at launching, each for another number of times. The launches carry a count.
#include "kernels.h"

enum { THREADS = 5, LAUNCHES = 10000 };
static Handle context, mix;
static u64 data, count, turn;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t passed = PTHREAD_COND_INITIALIZER;

static void *work(void *number) {
  check(cu.CtxSetCurrent(context));
  pthread_mutex_lock(&lock);
  while (count < LAUNCHES) {
    if (turn % THREADS != (u64)number) {
      pthread_cond_wait(&passed, &lock);
      continue;
    }
    for (u64 left = 1 + turn % THREADS * 20; left && count < LAUNCHES; left--) check(LAUNCH(mix, 1, NULL, data, count++));
    turn++;
    pthread_cond_broadcast(&passed);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

int main(void) {
  context = start(), mix = kernel(KERNELS, "mix"), data = zeros(8);
  puts("ready"), getchar();
  pthread_t threads[THREADS];
  for (u64 number = 0; number < THREADS; number++) pthread_create(threads + number, NULL, work, (void *)number);
  for (u64 number = 0; number < THREADS; number++) pthread_join(threads[number], NULL);
  return finish();
}
