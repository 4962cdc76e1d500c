// Exits while the driver holds the only pointer to the data of a host function: one in a stream, and one in a graph.
#include "kernels.h"

static __attribute__((noinline)) void queue(Handle stream) { check(cu.LaunchHostFunc(stream, free, malloc(1234))); }

int main(void) {
  start();
  Handle stream = new_stream(), captured = new_stream(), graph;
  check(LAUNCH(kernel(KERNELS, "busy"), 1, stream, 5000 * MILLISECOND));
  queue(stream);
  check(cu.StreamBeginCapture(captured, 0));
  queue(captured);
  check(cu.StreamEndCapture(captured, &graph));
  // No stale pointer stays on the stack.
  volatile char wiped[1 << 16];
  for (size_t at = 0; at < sizeof wiped; at++) wiped[at] = 0;
  return 0;
}
