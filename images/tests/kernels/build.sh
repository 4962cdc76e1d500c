#!/bin/sh
# Rebuilds the images that the tests read. Needs nvcc from CUDA 13.
set -e
cd "$(dirname "$0")"
nvcc -fatbin -Xfatbin -compress-all kernels.cu -o zstd.fatbin -gencode 'arch=compute_80,code=[sm_80,compute_80]' \
  -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_100f,code=sm_100f
nvcc -fatbin -Xfatbin -compress-all --compress-mode=speed -arch=sm_80 kernels.cu -o lz4.fatbin
