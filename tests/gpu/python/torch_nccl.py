"""NCCL collectives in a group of one."""

import torch
import torch.distributed as dist

dist.init_process_group(
    "nccl",
    store=dist.HashStore(),
    rank=0,
    world_size=1,
    device_id=torch.device("cuda:0"),
)
torch.manual_seed(0)
for _ in range(3):
    values = torch.randn(1 << 16).cuda()
    gathered = torch.empty_like(values)
    dist.all_reduce(values, dist.ReduceOp.AVG)
    dist.all_gather_into_tensor(gathered, values)
    dist.broadcast(gathered, 0)
    print(gathered.cpu().double().sum().item())
dist.destroy_process_group()
