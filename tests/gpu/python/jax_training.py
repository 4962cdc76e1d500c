"""A few steps of gradient descent in JAX."""

import os

# Autotuning picks kernels by their speed, which would make two untraced runs differ.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np


def loss(weights: jax.Array, inputs: jax.Array) -> jax.Array:
    return (jax.numpy.tanh(inputs @ weights) ** 2).mean()


step = jax.jit(jax.value_and_grad(loss))
random = np.random.default_rng(0)
current = jax.random.normal(jax.random.key(0), (256, 256))
for _ in range(8):
    value, gradient = step(current, random.standard_normal((64, 256), np.float32))
    current -= gradient
    print(float(value))
print(np.asarray(current).sum())
