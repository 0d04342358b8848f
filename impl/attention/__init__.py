"""The attention step as a split-KV Triton kernel.

It takes CUDA tensors, or CPU tensors when TRITON_INTERPRET=1 was set before Triton's import.
"""

from roofproof.impl.attention.launch import step

__all__ = ["step"]
