"""A whole training step, captured as a CUDA graph and launched on new inputs."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(256, 256), torch.nn.Dropout(0.1), torch.nn.Linear(256, 1)
).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
inputs = torch.randn(32, 256).cuda()


def step() -> torch.Tensor:
    optimizer.zero_grad()
    loss: torch.Tensor = model(inputs).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    latest = step()
for _ in range(10):
    inputs.copy_(torch.randn(32, 256))
    graph.replay()
    print(latest.item())
