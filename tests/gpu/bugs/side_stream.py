"""A tensor is used on a side stream with no `record_stream`, so its memory can be given out again too early."""

import torch

table = torch.arange(4096, device="cuda").float()
weights = torch.randn(2048, 2048, device="cuda")
side = torch.cuda.Stream()
for _ in range(12):
    index = torch.arange(4096, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        picked = table[index]
    del index
    product = weights @ weights
    reuse = torch.full((4096,), 1 << 40, device="cuda")
    torch.cuda.synchronize()
    del reuse
print(picked.sum().item())
