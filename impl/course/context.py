"""Long context. A rank holds tokens / degree of a sequence: nothing is rounded or refused."""

from roofproof.impl.course.shape import NOTE, read_shape
from roofproof.spec.arguments import amount, count
from roofproof.spec.calculator import Config


def sequence_bytes(
    config: Config, tokens: int, degree: int, *, value_bytes: float = 2
) -> dict[str, float]:
    shape = read_shape(config)
    per_token_value = _bytes_of_one_value_a_token(tokens, degree, value_bytes)
    return {
        "logits": per_token_value * shape.vocabulary,
        "checkpoint_inputs": per_token_value * shape.layers * shape.hidden,
        "mlp_recompute": per_token_value * 4 * shape.mlp_width,
        "naive_scores": per_token_value * shape.heads * tokens,
        "kv_cache": per_token_value * shape.cache_values_per_token,
    }


def ulysses_bytes(config: Config, tokens: int, degree: int, *, value_bytes: float = 2) -> float:
    shape = read_shape(config)
    per_token_value = _bytes_of_one_value_a_token(tokens, degree, value_bytes)
    return per_token_value * (2 * shape.hidden + 2 * shape.kv_width) * (degree - 1) / degree


def ring_bytes(config: Config, tokens: int, degree: int, *, value_bytes: float = 2) -> float:
    shape = read_shape(config)
    per_token_value = _bytes_of_one_value_a_token(tokens, degree, value_bytes)
    return per_token_value * 2 * shape.kv_width * (degree - 1)


def max_ulysses_degree(config: Config) -> dict[str, int]:
    shape = read_shape(config)
    return {"plain": shape.kv_heads, "replicated": shape.heads}


def context_notes(config: Config) -> list[str]:
    return [NOTE, "Every degree is priced, whether or not it can run."]


def _bytes_of_one_value_a_token(tokens: int, degree: int, value_bytes: float) -> float:
    tokens_per_rank = count("tokens", tokens) / count("degree", degree)
    return tokens_per_rank * amount("value_bytes", value_bytes, positive=True, maximum=16)
