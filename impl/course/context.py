"""Long context. A rank holds tokens / degree of a sequence: nothing is rounded or refused."""

from roofproof.impl.course.model import NOTE, read_dense_model
from roofproof.spec.arguments import amount, count
from roofproof.spec.questions import Config


def sequence_bytes(
    config: Config, tokens: int, degree: int, *, value_bytes: float = 2
) -> dict[str, float]:
    model = read_dense_model(config)
    column = _column_bytes(tokens, degree, value_bytes)
    return {
        "logits": column * model.vocabulary,
        "checkpoint_inputs": column * model.layers * model.hidden,
        "mlp_recompute": column * 4 * model.mlp_width,
        "naive_scores": column * model.heads * tokens,
        "kv_cache": column * model.cache_values_per_token,
    }


def ulysses_bytes(config: Config, tokens: int, degree: int, *, value_bytes: float = 2) -> float:
    model = read_dense_model(config)
    column = _column_bytes(tokens, degree, value_bytes)
    return column * (2 * model.hidden + 2 * model.kv_width) * (degree - 1) / degree


def ring_bytes(config: Config, tokens: int, degree: int, *, value_bytes: float = 2) -> float:
    model = read_dense_model(config)
    column = _column_bytes(tokens, degree, value_bytes)
    return column * 2 * model.kv_width * (degree - 1)


def max_ulysses_degree(config: Config) -> dict[str, int]:
    model = read_dense_model(config)
    return {"plain": model.kv_heads, "replicated": model.heads}


def context_notes(config: Config) -> list[str]:
    return [NOTE, "Every degree is priced, whether or not it can run."]


def _column_bytes(tokens: int, degree: int, value_bytes: float) -> float:
    """The bytes of one value for each of a rank's tokens."""
    tokens_per_rank = count("tokens", tokens) / count("degree", degree)
    return tokens_per_rank * amount("value_bytes", value_bytes, positive=True, maximum=16)
