"""Small configs whose sizes are easy to work out by hand."""

from typing import Any

from roofproof.properties.strategies.edges import EDGE_CONFIGS, small

# Seven matrices of 256 × 256 in each of three layers.
SQUARE = small(hidden_size=256, intermediate_size=256, num_key_value_heads=4, head_dim=64)
VALUES, ROWS, MATRICES = 256 * 256, 256, 21
UNQUANTIZED = 2 * 256 * (2 * 10 + 7)  # the embedding, the head and the norms

_BY_TYPE = {config["model_type"]: config for config in EDGE_CONFIGS}
LATENT, HYBRID = _BY_TYPE["deepseek_v3"], _BY_TYPE["qwen3_5_text"]
MIXTRAL = small("mixtral", num_local_experts=4)


def compressed(**weights: Any) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", **weights}}
    return {"quant_method": "compressed-tensors", "config_groups": {"only": group}}
