"""Watchers of a Triton kernel in the interpreter: its bounds, scratch, races and offsets."""
