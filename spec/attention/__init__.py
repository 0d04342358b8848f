"""Causal attention over a paged cache, and the fused step that wraps it. See docs/kernels.md."""
