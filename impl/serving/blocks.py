"""vLLM's cache planner. Layers form groups, which all draw equal blocks from one pool."""

from bisect import bisect_left
from collections import Counter, defaultdict
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

from roofproof.impl.model import Attention, LatentAttention, Mixer, Model, Recurrent, rounded_up
from roofproof.impl.serving.kernels import is_datacenter_blackwell
from roofproof.impl.serving.settings import Settings
from roofproof.spec.errors import BadInputError

_SCALE_BYTES, _VALUES_PER_SCALE = 4, 128  # of the sparse latent cache's 8-bit parts
_SPARSE_BLOCK_SIZE = 64


class Keeps(Enum):
    EVERY_TOKEN = auto()
    A_WINDOW = auto()
    A_CHUNK = auto()
    A_STATE = auto()


class Policy(NamedTuple):
    """Layers can share a group only if they agree in all of this."""

    keeps: Keeps
    block_size: int
    window: int = 0

    def blocks(self, context: int, in_flight: int, states: int) -> tuple[int, int]:
        """For the first sequence, which may be in its prefill, and for each further one."""

        def covering(tokens: int) -> int:
            return -(-min(tokens, context) // self.block_size)

        if self.keeps is Keeps.A_STATE:
            return (states + 1 if states > 1 else states), states
        if self.keeps is Keeps.A_WINDOW:  # it need not start where a block does
            steady = min(covering(self.window) + 1, covering(context))
            return covering(self.window - 1 + in_flight) + 1, steady
        if self.keeps is Keeps.A_CHUNK:
            return covering(self.window + in_flight), covering(self.window)
        return covering(context), covering(context)


class Plan:
    """The groups of one tensor-parallel rank, across all pipeline stages."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._batch_tokens = settings.batch.tokens
        mixers = [(i, mixer) for i, layer in enumerate(model.layers) for mixer in layer.mixers]
        pages = _pages({mixer for _, mixer in mixers}, model, settings)
        buckets: dict[Policy, list[tuple[int, int]]] = defaultdict(list)
        for index, mixer in mixers:
            if mixer in pages:
                buckets[pages[mixer][0]].append((index, pages[mixer][1]))
        # The smallest bucket sets the groups' size, unless padding it to the largest wastes little.
        sizes = [len(bucket) for bucket in buckets.values()] or [1]
        size = max(sizes) if max(sizes) < 1.5 * min(sizes) else min(sizes)
        self._policies = Counter({p: -(-len(bucket) // size) for p, bucket in buckets.items()})
        groups = (buckets[p][i::n] for p, n in self._policies.items() for i in range(n))
        self._groups = [
            ([index for index, _ in group], [0, *accumulate(page for _, page in group)])
            for group in groups
        ]
        self.has_cache = bool(buckets)
        self.is_recurrent = any(policy.keeps is Keeps.A_STATE for policy in buckets)
        # A hybrid's prefix cache keeps the last step's state too, and a prefill saves one more.
        self._states = 2 if model.generates and len(buckets) > 1 else 1
        self._batches_ahead = int(model.generates)  # only generation is scheduled asynchronously

    def block_bytes(self, start: int, end: int) -> int:
        """On the stage that has these layers. Every block is as large as the largest group's."""
        return max(
            (
                sums[bisect_left(at, end)] - sums[bisect_left(at, start)]
                for at, sums in self._groups
            ),
            default=0,
        )

    def blocks(self, context: int, sequences: int, pp: int) -> int:
        in_flight = (pp + self._batches_ahead) * self._batch_tokens
        each = ((p.blocks(context, in_flight, self._states), n) for p, n in self._policies.items())
        return sum((first + (sequences - 1) * further) * n for (first, further), n in each)


def held_bytes(mixer: Mixer, tokens: int, settings: Settings) -> int:
    """One layer's cache of one sequence, without the rounding to blocks."""
    if not (isinstance(mixer, LatentAttention) and mixer.chosen):
        return mixer.cache_bytes(tokens, settings.kv_bits // 8)

    def with_scales(values: int) -> int:
        return values + values // _VALUES_PER_SCALE * _SCALE_BYTES

    # Sparse attention always keeps its indexer's keys at 8 bits.
    indexer = with_scales(mixer.indexer.head_dim) if mixer.indexer else 0
    if settings.kv_bits == 8 and not is_datacenter_blackwell(settings.card):
        return (with_scales(mixer.latent_width) + 2 * mixer.rotary_dim + indexer) * tokens
    return ((mixer.latent_width + mixer.rotary_dim) * settings.kv_bits // 8 + indexer) * tokens


def _pages(mixers: set[Mixer], model: Model, settings: Settings) -> dict[Mixer, tuple[Policy, int]]:
    """Each cache's policy, and the bytes of its page: one layer's part of a block."""
    states = {m: _state_bytes(m, model) for m in mixers if isinstance(m, Recurrent)}
    per_token = {m: n for m in mixers - states.keys() if (n := held_bytes(m, 1, settings))}
    is_latent = any(isinstance(mixer, LatentAttention) for mixer in mixers)
    size = settings.block_size
    if size % _SPARSE_BLOCK_SIZE and any(getattr(mixer, "chosen", None) for mixer in mixers):
        raise BadInputError(f"sparse attention needs blocks of a multiple of 64, not {size}")
    if states and per_token:  # blocks grow until an attention layer's page can hold a state
        step = max(size, 128 if is_latent else 0)
        step = rounded_up(step, 64) if "linear_key_head_dim" in model.config else step
        size = rounded_up(-(-max(states.values()) // max(per_token.values())), step)
    pages = {m: (_policy(m, size), size * n) for m, n in per_token.items()}
    pages |= {m: (Policy(Keeps.A_STATE, size), n) for m, n in states.items()}
    if len({policy for policy, _ in pages.values()}) < 2:
        return pages
    # A smaller page takes more tokens where that makes it equal, and is padded where not.
    largest = max(page for _, page in pages.values())
    return {
        m: (p if m in states or largest % page else _policy(m, size * largest // page), largest)
        for m, (p, page) in pages.items()
    }


def _policy(mixer: Mixer, block_size: int) -> Policy:
    if isinstance(mixer, Attention) and mixer.window:
        return Policy(Keeps.A_CHUNK if mixer.chunked else Keeps.A_WINDOW, block_size, mixer.window)
    return Policy(Keeps.EVERY_TOKEN, block_size)


def _state_bytes(mixer: Recurrent, model: Model) -> int:
    """vLLM keeps a state at 16 bits, unless the family's config asks for more."""
    dtype = None
    if model.family.startswith("qwen3_5"):
        dtype = model.config.get("mamba_ssm_dtype")
    elif model.family in ("nemotron_h", "kimi_linear"):
        dtype = model.config.get("mamba_ssm_cache_dtype", "float32")
    convolution = 2 * mixer.conv_width * (mixer.conv_length - 1)
    return convolution + mixer.state_size * (4 if dtype == "float32" else 2)
