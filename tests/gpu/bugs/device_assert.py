"""The fifth of eight look-ups has an index that is out of range, which a device-side assertion catches."""

import torch

table = torch.randn(100, 16).cuda()
indices = [torch.tensor([3, 100 if step == 5 else 7]).cuda() for step in range(1, 9)]
rows = [table[index] for index in indices]
print(torch.stack(rows).sum().item())
