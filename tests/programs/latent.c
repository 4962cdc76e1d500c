// A program with a bug that does not show. `race`: a second stream reads an index with nothing but a delay to order
// it after its producer. `unset`: the index is fresh memory, which happens to hold zero. `fixed` mends either.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  Handle mix = kernel(KERNELS, "mix"), lookup = kernel(KERNELS, "lookup"), busy = kernel(KERNELS, "busy");
  Handle producer = new_stream(), consumer = new_stream();
  u64 table = zeros(512), index, wild = WILD;
  check(cu.MemAlloc(&index, 8));
  if (GIVEN("race") || GIVEN("fixed")) {
    check(cu.MemcpyHtoD(index, &wild, 8));
    check(cu.CtxSynchronize());
    check(LAUNCH(mix, 1, producer, index, -3 * WILD));
    check(LAUNCH(busy, 1, consumer, 40 * MILLISECOND));
  }
  if (GIVEN("fixed")) check(cu.StreamSynchronize(producer));
  check(LAUNCH(lookup, 1, consumer, index, table));
  return finish();
}
