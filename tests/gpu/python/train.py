"""Trains a small transformer and prints each step's loss. With `--time`, prints the median step time instead.

`--large` takes a batch that keeps the GPU busy, where the usual one leaves it waiting for the host.
"""

import statistics
import sys
import time

import torch


def main() -> None:
    timed = "--time" in sys.argv
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    shape = (256, 256, 256) if "--large" in sys.argv else (8, 64, 256)
    inputs, targets = torch.randn(shape).cuda(), torch.randn(shape).cuda()

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    if not timed:
        for _ in range(30):
            print(step().hex())
        return
    # Enough for a recording to have touched every page of its rings.
    for _ in range(60):
        step()
    print("ready", flush=True)
    # Each line of input asks for one round, so that the benchmark can interleave several such processes.
    for _ in sys.stdin:
        times = []
        for _ in range(7):
            start = time.perf_counter_ns()
            step()
            times.append(time.perf_counter_ns() - start)
        print("ns", statistics.median(times), flush=True)


if __name__ == "__main__":
    main()
