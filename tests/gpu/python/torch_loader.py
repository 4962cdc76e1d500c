"""A DataLoader with worker processes and pinned memory, whose batches are uploaded without waiting."""

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(2048, 512), torch.randn(2048, 1))
model = torch.nn.Sequential(
    torch.nn.Linear(512, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(2):
    for step, (inputs, targets) in enumerate(
        DataLoader(data, 64, shuffle=True, num_workers=2, pin_memory=True)
    ):
        optimizer.zero_grad()
        loss = (
            (model(inputs.cuda(non_blocking=True)) - targets.cuda(non_blocking=True))
            .square()
            .mean()
        )
        loss.backward()
        optimizer.step()
        if step % 4 == 0:
            print(loss.item())
