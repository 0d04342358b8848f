"""What is promised: the calculator contract, the attention step, GPUs and presets."""
