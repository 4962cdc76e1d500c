"""Thousands of launches compute an index that is far too large, and a Triton kernel then follows it."""

import torch
import triton
import triton.language as tl


@triton.jit
def lookup(
    table: tl.tensor, index: tl.tensor, out: tl.tensor, block: tl.constexpr
) -> None:
    offsets = tl.arange(0, block)
    tl.store(out + offsets, tl.load(table + tl.load(index + offsets)))  # culprit


torch.manual_seed(0)
values = torch.randn(256, 256).cuda()
positions = torch.arange(256).cuda()
for _ in range(2600):
    values = torch.tanh(values @ values.T / 256)
    positions = positions + 1
positions = positions * (1 << 26)
found = torch.empty(256, device="cuda")
lookup[(1,)](values, positions, found, 256)
print(found.sum().item())
