"""config.json -> Model. Exact, or refused by name."""

from roofproof.impl.families import deepseek, dense, gemma, hybrid, multimodal, older, sparse  # noqa: F401
from roofproof.impl.families.registry import FAMILIES, read_model

__all__ = ["FAMILIES", "read_model"]
