"""Counts a Triton kernel's work with no GPU. `roofproof cost` is the front."""
