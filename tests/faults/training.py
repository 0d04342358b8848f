"""Faults planted in a sound calculator's precision policies and expected decode time."""

TRAINING_FAULTS = {}
