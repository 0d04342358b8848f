"""The shapes that a model's attention layers give a kernel, for `check --attention --model`."""

import contextlib
from collections.abc import Iterator

from roofproof.contracts.shapes import GivenShape, NamedShape
from roofproof.harness.running.trials import GivenModel
from roofproof.impl.built import read_or_build
from roofproof.impl.model import Model
from roofproof.impl.model.mixers import Attention, LatentAttention
from roofproof.spec.errors import BadInputError

_TENSOR_PARALLEL = (1, 2, 4, 8)
_USUAL_CONTEXT, _SHORT_CONTEXT, _PAST_THE_WINDOW = 1100, 37, 77
_LONGEST_WINDOW = 2**13  # a longer one is passed only by the longest context
_LONGEST_CONTEXT = 2**18  # the interpreter takes half a minute for one KV head of this
_ALWAYS_WITH_ALIBI = ("bloom", "mpt")
_DEFAULT_SOFTCAPS = {"gemma2": 50.0}


def shapes_of(given: GivenModel) -> list[GivenShape]:
    """Each kind of layer at each degree that divides it, and once at the longest context.

    Raises BadInputError if the model cannot be read, or has no such layer.
    """
    model = read_or_build(given.config)
    mixers = dict.fromkeys(mixer for layer, _ in model.runs for mixer in layer.mixers)
    shapes: dict[NamedShape, NamedShape] = {}  # by their sizes, which two layers may share
    for mixer in mixers:
        if isinstance(mixer, Attention | LatentAttention):
            for shape in _shapes_of_a_layer(model, mixer):
                shapes.setdefault(shape._replace(name=""), shape)
    if not shapes:
        raise BadInputError("it has no attention layer")
    return [GivenShape(given.name, shape) for shape in shapes.values()]


def _shapes_of_a_layer(model: Model, mixer: Attention | LatentAttention) -> Iterator[NamedShape]:
    for degree in _TENSOR_PARALLEL:
        with contextlib.suppress(BadInputError):  # the degree does not divide the heads
            for shape in _forms(model, mixer.split(degree)):
                reach = shape.window if 0 < shape.window <= _LONGEST_WINDOW else _USUAL_CONTEXT
                contexts = (reach + _PAST_THE_WINDOW, _SHORT_CONTEXT)
                name = f"{shape.name} at tp={degree}"
                yield shape._replace(name=name, contexts=contexts, q_lens=(1, 1))
    if longest := min(model.longest_context or 0, _LONGEST_CONTEXT):
        for shape in _forms(model, mixer):
            yield shape._replace(
                name=f"{shape.name} at {longest:,} tokens",
                contexts=(longest - 1,),
                q_lens=(1,),
                num_q_heads=shape.num_q_heads // shape.num_kv_heads,
                num_kv_heads=1,
            )


def _forms(model: Model, mixer: Attention | LatentAttention) -> Iterator[NamedShape]:
    """Engines run latent attention on the latent cache to decode, and expand it to prefill."""
    if isinstance(mixer, LatentAttention):
        key_size = mixer.plain_dim + mixer.rotary_dim
        shape = NamedShape("its latent layers", (), (), mixer.heads, sm_scale=key_size**-0.5)
        yield shape._replace(
            num_kv_heads=1,
            head_dim=mixer.latent_width + mixer.rotary_dim,
            value_dim=mixer.latent_width,
            layout="latent",
        )
        yield shape._replace(
            num_kv_heads=mixer.heads,
            head_dim=key_size,
            value_dim=mixer.value_dim,
            layout="contiguous",
        )
        return
    config = model.config
    window = 0 if mixer.chunked else mixer.window or 0  # an engine makes each chunk a request
    softcap = config.get("attn_logit_softcapping", _DEFAULT_SOFTCAPS.get(model.family))
    scalar = config.get("query_pre_attn_scalar")
    yield NamedShape(
        f"its {'sliding' if window else 'full'} layers of head size {mixer.head_dim}",
        (),
        (),
        num_q_heads=mixer.heads,
        num_kv_heads=mixer.kv_heads,
        head_dim=mixer.head_dim,
        value_dim=mixer.value_dim or mixer.head_dim,
        layout="contiguous",
        window=window,
        softcap=float(softcap or 0),
        alibi=model.family in _ALWAYS_WITH_ALIBI or bool(config.get("alibi")),
        sinks=mixer.sinks,
        sm_scale=scalar**-0.5 if scalar else float(config.get("attention_multiplier") or 0),
    )
