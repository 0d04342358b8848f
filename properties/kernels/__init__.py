"""The laws of kernels."""
