"""Benchmarks under pytest-benchmark. `roofproof bench` is their front."""
