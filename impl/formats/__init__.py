"""Quantized weights: the bytes of each layout, and which modules it covers."""
