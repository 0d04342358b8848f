"""The registry of families, and the pieces that their readers share."""

from collections.abc import Callable, Sequence
from itertools import groupby

from roofproof.impl.fields import EXPERT_COUNTS, Fields
from roofproof.impl.model import Attention, Layer, Model
from roofproof.spec.arguments import show
from roofproof.spec.calculator import Config, NotCoveredError

Reader = Callable[[Fields], Model]
FAMILIES: dict[str, tuple[Reader, Config]] = {}
FULL, SLIDING = "full_attention", "sliding_attention"


def family(model_type: str, **defaults: object) -> Callable[[Reader], Reader]:
    """Registers a reader, with the values that transformers gives to omitted keys."""

    def register(reader: Reader) -> Reader:
        FAMILIES[model_type] = reader, defaults
        return reader

    return register


def refuse(config: Fields, *keys: str) -> None:
    """For keys that would change the structure in a way that the reader does not model."""
    for key in keys:
        if config.get(key):
            raise NotCoveredError(f"{key} is not covered for {config.get('model_type')} models")


def windowed(
    config: Fields, attention: Attention, window: int | None, slides: Callable[[int], bool]
) -> list[Attention]:
    """Each layer's attention, as `layer_types` lists them or else as `slides(index)` says."""
    depth, kinds = config.depth(), config.get("layer_types")
    if kinds is None:
        kinds = [SLIDING if window and slides(index) else FULL for index in range(depth)]
    if not isinstance(kinds, list) or len(kinds) != depth:
        raise ValueError(f"layer_types must list all {depth} layers, not {show(kinds)}")
    for kind in kinds:
        if kind not in (FULL, SLIDING):
            raise NotCoveredError(f"{show(kind)} in layer_types is not covered")
    if SLIDING in kinds and window is None:
        raise ValueError("layer_types has sliding layers, but no sliding_window is switched on")
    sliding = attention._replace(window=window)
    return [sliding if kind == SLIDING else attention for kind in kinds]


def decoder(config: Fields, layers: Sequence[Layer]) -> Model:
    refuse(config, "per_layer_config", "attention_chunk_size", "kv_sharing_modes", *EXPERT_COUNTS)
    return Model(
        hidden=config.size("hidden_size"),
        vocabulary=config.size("vocab_size"),
        tied=config.flag("tie_word_embeddings"),
        runs=tuple((layer, len(list(run))) for layer, run in groupby(layers)),
    )
