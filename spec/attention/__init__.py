"""One decode or verify step of attention over a paged FP8 cache. docs/kernels.md defines it."""
