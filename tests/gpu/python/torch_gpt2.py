"""Text generation with a small GPT-2 whose weights are random."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=256, n_head=4)).cuda().eval()
prompt = torch.randint(0, 50000, (2, 8)).cuda()
print(
    model.generate(
        prompt, max_new_tokens=24, do_sample=True, top_k=20, pad_token_id=0
    ).tolist()
)
