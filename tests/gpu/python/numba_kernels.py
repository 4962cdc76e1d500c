"""A Numba kernel on device, mapped and host arrays."""

import numpy as np
from numba import cuda

# Numba still looks for this name, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", np.vstack)


@cuda.jit
def smooth(source: np.ndarray, target: np.ndarray) -> None:
    i = cuda.grid(1)
    if 0 < i < source.size - 1:
        target[i] = (source[i - 1] + source[i] + source[i + 1]) / 3


values = np.random.default_rng(0).standard_normal(1 << 16)
mapped = cuda.mapped_array(values.shape)
mapped[:] = 0
smooth[256, 256](cuda.to_device(values), mapped)
cuda.synchronize()
smooth[256, 256](mapped, values)
print(mapped.sum(), values.sum())
