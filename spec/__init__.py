"""What is promised: the calculator contract, the attention step, cards and presets."""
