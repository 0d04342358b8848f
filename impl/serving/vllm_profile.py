"""What vLLM takes besides weights and cache. Nothing here has an oracle, so each is a range.

It runs a dummy batch, captures CUDA graphs, and gives the cache what is left of its share of the
GPU. Constants that cite logs come from the development half in golden/published/startups.py.
"""

from collections.abc import Collection
from typing import NamedTuple, TypeGuard

from roofproof.impl.formats.reading import WeightFormat
from roofproof.impl.model import Experts, LatentAttention, Layer, Mixer, Model, rounded_up
from roofproof.impl.serving.kernels import is_amd, is_datacenter_blackwell, is_hopper
from roofproof.spec.cards import GIB, Card

_RELEASE = "vLLM 0.36"  # the one that this package follows

_MIB = 2**20
_OUTSIDE_TORCH = 256 * _MIB  # kernels and library handles: 0.24 to 0.27 GiB in the logs
_COLLECTIVES = 48 * _MIB  # two PCIe GPUs log 0.25 to 0.30 GiB outside torch in all
_SWITCHED_COLLECTIVES = 1890 * _MIB  # H100s on an NVLink switch log 2.1 GiB in all
_SWITCHED_LINK_GB_S = 450  # NVLink 4 and later
_GRAPH, _GRAPH_PER_LAYER = 4 * _MIB, _MIB // 8  # fitted to the logs
_ENCODER_PEAK = 1792 * _MIB  # logged for Qwen2.5-VL's largest image; other encoders differ widely
_LATENT_CHUNK = 65536  # cached tokens whose keys and values vLLM expands at once
_PER_LOGIT = 2 + 4 + 4 + 4  # bf16, its fp32 copy, the masked copy and the probabilities
_LEANEST, _MARGIN = 0.7, GIB  # the ends of the range, chosen on the logs
_CUDA_CONTEXT = 512 * _MIB  # taken before vLLM measures: an idle H100 logs 78.68 of 79.19 GiB free
_RESERVED_SHARE_OF_THE_PEAK = 0.75


class Batch(NamedTuple):
    tokens: int
    sequences: int


class Worker(NamedTuple):
    """One GPU of one pipeline stage."""

    model: Model  # this rank's part
    layers: Collection[Layer]  # each kind of layer in this stage
    format: WeightFormat
    card: Card
    batch: Batch  # max_num_batched_tokens and max_num_seqs
    context: int
    kv_bits: int
    unoffered: int  # the GPU's memory that `utilization` leaves out
    samples: bool = True  # only the last stage of a model that generates text does
    encoder_bytes: int = 0  # of the vision and audio encoders that it runs
    tp: int = 1
    pp: int = 1
    dp: int = 1


class Estimate(NamedTuple):
    activations: int
    overhead: int
    least: int  # the likely range of the sum of those two
    most: int
    grows_with_context: bool


def estimate(worker: Worker) -> Estimate:
    model, (tokens, sequences) = worker.model, worker.batch
    logits = min(sequences, tokens) * model.vocabulary if worker.samples else 0
    sampling = _PER_LOGIT * logits + 2 * 2 * tokens * model.hidden  # inputs and outputs stay alive
    step = max(_forward(worker, tokens), sampling)
    peak = max(step, _ENCODER_PEAK if worker.encoder_bytes else 0)
    sparse = [m for layer in worker.layers if _is_sparse(m := layer.mixer)]
    # The kernels share one workspace, which grows to the largest need and stays allocated.
    workspace = max([expert_workspace(worker), *(attention_workspace(worker, m) for m in sparse)])
    collectives = _collectives(worker)
    activations, overhead = peak + workspace, _OUTSIDE_TORCH + collectives + _graphs(worker)
    overhead += reserve(worker.card, worker.unoffered, peak)
    # The low end is a start with no graphs in the share and with small images.
    least = int(_LEANEST * (step + workspace + collectives))
    least += reserve(worker.card, worker.unoffered, int(_LEANEST * step))
    # Up to 0.35, a first start also counted a peak while compiling, of one more embedding.
    most = activations + overhead + _MARGIN + max(0, 2 * model.before[0].size - peak)
    return Estimate(activations, overhead, least, most, bool(sparse))


def reserve(card: Card, unoffered: int, peak: int) -> int:
    """What the CUDA context and vLLM's safety margin take, beyond what `utilization` leaves out."""
    floor = 2 * GIB if is_amd(card) else GIB
    margin = max(floor, int(_RESERVED_SHARE_OF_THE_PEAK * peak))
    return max(0, _CUDA_CONTEXT + margin - unoffered)


def notes(worker: Worker) -> list[str]:
    also = ", and an encoder's peak can be several GiB higher" if worker.encoder_bytes else ""
    found = [
        f"Activations and overhead are estimates that follow {_RELEASE} with CUDA graphs. "
        f"Other releases and kernels differ{also}."
    ]
    if worker.dp > 1 and worker.model.has_experts:
        found.append(
            f"Each GPU's experts have buffers for all {worker.dp * worker.batch.tokens:,} tokens "
            f"of a step, as under vLLM's default all-to-all: {default_all_to_all(worker.card)}."
        )
    return found


def default_all_to_all(card: Card) -> str:
    if is_datacenter_blackwell(card):
        return "flashinfer_nvlink_one_sided where it can run, or else allgather_reducescatter"
    return "allgather_reducescatter"


def _is_sparse(mixer: Mixer | None) -> TypeGuard[LatentAttention]:
    return isinstance(mixer, LatentAttention) and bool(mixer.chosen)


def _forward(worker: Worker, tokens: int) -> int:
    """Six copies of the residual stream, and the largest intermediate of any layer."""
    widest = 0
    for layer in worker.layers:
        part, mixer = layer.feed_forward, layer.mixer
        if dense := part.shared if isinstance(part, Experts) else part:
            widest = max(widest, 2 * tokens * dense.width * (3 if dense.gated else 2))
        if isinstance(mixer, LatentAttention):
            expanded = mixer.heads * (mixer.plain_dim + mixer.value_dim)
            widest = max(widest, 2 * _LATENT_CHUNK * expanded)
        if _is_sparse(mixer) and mixer.indexer:
            widest = max(widest, _indexer_scores(worker))
    return widest + 2 * 6 * tokens * worker.model.hidden


def _indexer_scores(worker: Worker) -> int:
    """An fp32 score for each decoding sequence and each position that it could have."""
    scores = 4 * worker.batch.sequences * worker.context
    return min(scores, 2 * GIB) if is_datacenter_blackwell(worker.card) else scores  # in chunks


def attention_workspace(worker: Worker, mixer: LatentAttention) -> int:
    """Sparse attention gathers the cached keys of a few whole contexts for a prefill."""
    # Five contexts up to 256k tokens, and two beyond. Just past the step this is up to 0.8 GiB
    # high, so that a longer context never needs less.
    rows = max(5 * min(worker.context, 2**18), 2 * worker.context)
    for_the_indexer = 8 * rows * (mixer.indexer.head_dim + 4) if mixer.indexer else 0
    if not (is_hopper(worker.card) and worker.kv_bits == 8):
        return for_the_indexer
    # FlashMLA keeps the queries there, and with 32 heads or more it prefills at 16 bits.
    width, tokens = mixer.latent_width + mixer.rotary_dim, worker.batch.tokens
    values = tokens * mixer.heads * width
    if mixer.heads >= 32:
        padded = rounded_up(mixer.heads, 64) * (width + mixer.latent_width)
        values += rows * width + tokens * (padded + mixer.heads * mixer.latent_width)
    return max(for_the_indexer, 2 * values)


def expert_workspace(worker: Worker) -> int:
    """Two buffers with a row for each visit of a token to an expert.

    Every data-parallel rank's tokens are gathered first, and `ep` does not shrink the buffers.
    """
    row = 0
    for layer in worker.layers:
        # MXFP4's kernel logs none.
        if isinstance(part := layer.feed_forward, Experts) and not worker.format.is_mxfp4:
            outer, inner = part.latent_width or worker.model.hidden, part.expert.width
            row = max(row, part.per_token * (max(inner, outer) + max(2 * inner, outer)))
    return 2 * worker.batch.tokens * worker.dp * row


def _graphs(worker: Worker) -> int:
    """One graph for each size of a mixed batch, and one for each size of a decode batch."""
    tokens, sequences = worker.batch
    blackwell = is_datacenter_blackwell(worker.card)
    largest = min(tokens, 1024 if blackwell else 512)
    sizes = [1, 2, 4, *range(8, 256, 8), *range(256, largest + 1, 16)]
    graphs = sum(size <= min(n, largest) for n in (2 * sequences, sequences) for size in sizes)
    # There it also captures prefills, and their pool keeps a forward pass's intermediates.
    pool = _forward(worker, min(tokens, 8192)) if blackwell else 0
    return pool + graphs * (_GRAPH + _GRAPH_PER_LAYER * worker.model.depth // worker.pp)


def _collectives(worker: Worker) -> int:
    if worker.tp * worker.dp == 1:
        return 0
    switched = (worker.card.link_gb_s or 0) >= _SWITCHED_LINK_GB_S
    return _SWITCHED_COLLECTIVES if switched else _COLLECTIVES
