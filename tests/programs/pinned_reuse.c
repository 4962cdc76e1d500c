// A pinned buffer is overwritten while its upload still waits in the stream, so `lookup` gets a wild index.
// `fixed` waits for the upload first.
#include "kernels.h"

int main(int argc, char **argv) {
  start();
  Handle busy = kernel(KERNELS, "busy"), lookup = kernel(KERNELS, "lookup"), stream = new_stream();
  u64 index = zeros(1 << 20), table = zeros(512), *staging = pinned(1 << 20);
  check(LAUNCH(lookup, 1, stream, index, table));
  check(LAUNCH(busy, 1, stream, 500 * MILLISECOND));
  check(cu.MemcpyHtoDAsync(index, staging, 1 << 20, stream));
  check(LAUNCH(lookup, 1, stream, index, table));
  if (GIVEN("fixed")) check(cu.StreamSynchronize(stream));
  *staging = WILD;
  return finish();
}
