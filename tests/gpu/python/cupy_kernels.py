"""CuPy's own kernels, one compiled from source, and a library call."""

import cupy as cp
import numpy as np

values = cp.asarray(np.random.default_rng(0).standard_normal((256, 256), np.float32))
cube = cp.RawKernel(
    'extern "C" __global__ void cube(float *x) { x += threadIdx.x; *x *= *x * *x; }',
    "cube",
)
cube((1,), (256,), (values,))
with cp.cuda.Stream(non_blocking=False):
    for result in [
        values @ values,
        cp.sort(values),
        cp.abs(cp.fft.fft(values)),
        (values * 2 + 1).max(axis=0),
    ]:
        print(result.get().astype(np.float64).sum())
