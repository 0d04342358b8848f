"""Outside truth: what other people measured on GPUs, and the sizes of published checkpoints."""
