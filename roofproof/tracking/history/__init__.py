"""Judges a run of the benchmarks against the saved ones, and finds where a history changed."""
