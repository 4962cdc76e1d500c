"""Inference from a pool of threads, which share the default stream and PyTorch's cache of pinned memory."""

from concurrent.futures import ThreadPoolExecutor

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8)
).cuda()


@torch.no_grad()
def answer(request: torch.Tensor) -> tuple[float, float]:
    scores = model(request.pin_memory().cuda(non_blocking=True))
    copy = scores.to("cpu", non_blocking=True)
    # The wait in `item` covers the copy.
    return scores.sum().item(), copy.sum().item()


with ThreadPoolExecutor(6) as pool:
    print(list(pool.map(answer, [torch.randn(4, 64) for _ in range(300)])))
