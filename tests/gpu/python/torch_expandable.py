"""PyTorch's allocator on the virtual memory calls, growing and shrinking."""

import os

import torch

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
torch.manual_seed(0)
kept = []
for size in [1, 30, 7, 90, 2, 50]:
    kept.append(torch.randn(size << 18, device="cuda"))
    print(kept[-1].square().sum().item())
    if size < 10:
        del kept[0]
        torch.cuda.empty_cache()
