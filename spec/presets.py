"""Well-known models by name. The shapes are those of the publishers' config.json files."""

from typing import Any

from roofproof.spec.arguments import choice

_KEYS = (
    "model_type",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "tie_word_embeddings",
    "max_position_embeddings",
)
_SHAPES = {
    "llama-3.2-1b": ("llama", 2048, 8192, 16, 32, 8, 64, 128256, True, 131072),
    "llama-3.1-8b": ("llama", 4096, 14336, 32, 32, 8, 128, 128256, False, 131072),
    "llama-3.1-70b": ("llama", 8192, 28672, 80, 64, 8, 128, 128256, False, 131072),
    "llama-3.1-405b": ("llama", 16384, 53248, 126, 128, 8, 128, 128256, False, 131072),
    "qwen3-1.7b": ("qwen3", 2048, 6144, 28, 16, 8, 128, 151936, True, 40960),
    "qwen3-4b": ("qwen3", 2560, 9728, 36, 32, 8, 128, 151936, True, 40960),
    "qwen3-8b": ("qwen3", 4096, 12288, 36, 32, 8, 128, 151936, False, 40960),
    "qwen3-32b": ("qwen3", 5120, 25600, 64, 64, 8, 128, 151936, False, 40960),
}
PRESETS = tuple(_SHAPES)


def preset(name: str) -> dict[str, Any]:
    """A fresh config dict for one of PRESETS."""
    return dict(zip(_KEYS, _SHAPES[choice("preset", name, PRESETS)], strict=True))
