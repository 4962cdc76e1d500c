"""`torch.compile`, and a Triton kernel written by hand."""

import os

import torch
import triton
import triton.language as tl

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


@triton.jit
def scale(source: tl.tensor, target: tl.tensor, block: tl.constexpr) -> None:
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + offsets, tl.load(source + offsets) * 3 + 1)


@torch.compile
def gate(values: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(values @ values) * values.sin()


torch.manual_seed(0)
for _ in range(3):
    gated = gate(torch.randn(256, 256).cuda())
    scaled = torch.empty_like(gated)
    scale[(64,)](gated, scaled, 1024)
    print(scaled.cpu().double().sum().item())
