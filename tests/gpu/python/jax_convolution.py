"""Convolutions in JAX, with autotuning: it holds streams on a flag from the host, and reads cuDNN's graphs."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np


def energy(weights: jax.Array, images: jax.Array) -> jax.Array:
    return jax.lax.conv(images, weights, (1, 1), "SAME").sum()


# Small whole numbers give the same sums whichever kernel the tuning picks.
random = np.random.default_rng(0)
filters = random.integers(-1, 2, (16, 3, 3, 3)).astype(np.float32)
step = jax.jit(jax.value_and_grad(energy))
for _ in range(3):
    value, gradient = step(
        filters, random.integers(-1, 2, (8, 3, 16, 16)).astype(np.float32)
    )
    print(round(float(value)), round(float(gradient.sum())))
