// pip puts the headers of CUDA's libraries beside PyTorch.
