"""cuBLAS, cuDNN, cuFFT, cuSOLVER, cuSPARSE and attention, each through PyTorch."""

import torch
import torch.nn.functional as nn

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
matrix = torch.randn(256, 256).cuda()
images = torch.randn(4, 8, 32, 32).cuda().requires_grad_()
heads = torch.randn(2, 4, 128, 64).cuda().bfloat16()
convolved = nn.conv2d(images, torch.randn(16, 8, 3, 3).cuda())
convolved.square().sum().backward()
assert images.grad is not None
results = [
    matrix @ matrix,
    nn.linear(matrix.half(), matrix.half(), matrix[0].half()),
    convolved,
    images.grad,
    torch.fft.fft2(matrix).abs(),
    torch.fft.rfft(matrix[:, :250]).abs(),
    torch.linalg.solve(matrix, matrix.T),
    torch.linalg.eigvalsh(matrix @ matrix.T),
    torch.linalg.svdvals(matrix[:64]),
    (matrix > 1).float().to_sparse_csr() @ matrix.round(),
    nn.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
]
for result in results:
    print(result.detach().cpu().double().sum().item())
