"""Outside truth: fused steps with the answers of the kernel challenge's own reference."""
