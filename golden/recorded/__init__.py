"""Outside truth: answers of the real frameworks, written by `python -m tools.record`."""
