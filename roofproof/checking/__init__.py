"""Runs the laws: which subjects, under pytest, and what is reported."""
