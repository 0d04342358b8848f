"""Draws examples with Hypothesis, so that a short run meets every case."""
