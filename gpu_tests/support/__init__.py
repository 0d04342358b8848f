"""What the benchmarks share: shapes, timing, peers, and saved runs."""
