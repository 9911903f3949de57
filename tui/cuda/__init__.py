"""What a binary holds, and what it needs from CUDA and from the machine."""
