"""What vLLM 0.19 takes besides weights and cache, with its default settings.

It runs a dummy batch, and gives the cache whatever that leaves of its share of the GPU.
"""

from collections.abc import Collection
from typing import NamedTuple

from roofproof.impl.formats.layouts import LAYOUTS
from roofproof.impl.formats.reading import WeightFormat
from roofproof.impl.model import Experts, LatentAttention, Layer, Model
from roofproof.spec.cards import GIB, Card

# Memory outside torch: the CUDA context's growth, and NCCL's buffers under tensor parallelism.
# These constants were read off the logs in golden/published, so those logs are no test of them.
NON_TORCH_BYTES, NON_TORCH_BYTES_SPLIT = GIB // 4, int(2.1 * GIB)
_TOP_K_PROGRAMS = 132  # one for each of an H100's multiprocessors
_LATENT_CONTEXT_CHUNK = 65536  # tokens whose keys and values are expanded at once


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
    context: int = 8192  # max_model_len
    samples: bool = True  # only the last stage of a model that generates text does
    encoder_bytes: int = 0  # of the vision and audio encoders that it runs
    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: bool = False


class Estimate(NamedTuple):
    activations: int
    overhead: int
    least: int  # the likely range of the sum of those two
    most: int


def estimate(worker: Worker) -> Estimate:
    model, batch = worker.model, worker.batch
    peak = max(forward_bytes(layer, model.hidden, batch) for layer in worker.layers)
    peak = max(peak, sampling_bytes(model, batch) if worker.samples else 0)
    peak += max(
        expert_workspace_bytes(layer, model.hidden, batch, worker.format) for layer in worker.layers
    )
    overhead = NON_TORCH_BYTES_SPLIT if worker.tp > 1 else NON_TORCH_BYTES
    return Estimate(peak, overhead, peak, peak + overhead + GIB)


def notes(worker: Worker) -> list[str]:
    return ["Activations and overhead are estimates that follow vLLM 0.19."]


def dummy_batch(card: Card) -> Batch:
    large = card.memory_bytes >= 70 * GIB and "a100" not in card.name.lower()
    return Batch(8192, 1024) if large else Batch(2048, 256)


def sampling_bytes(model: Model, batch: Batch) -> int:
    """Every rank gathers the whole vocabulary's logits."""
    logits, fp32_logits, probabilities, noise = 2, 4, 4, 4
    per_entry = batch.sequences * (logits + fp32_logits + probabilities + noise)
    per_entry += 4 * min(_TOP_K_PROGRAMS, batch.sequences)
    inputs_and_outputs = 2 * 2 * batch.tokens * model.hidden
    return model.vocabulary * per_entry + inputs_and_outputs


def forward_bytes(layer: Layer, hidden: int, batch: Batch) -> int:
    """The residual stream's few copies, and the layer's largest intermediate."""
    part = layer.feed_forward
    dense = part.shared if isinstance(part, Experts) else part
    widest = 2 * batch.tokens * dense.width * (3 if dense.gated else 2) if dense else 0
    if isinstance(mixer := layer.mixer, LatentAttention):
        expanded = mixer.heads * (mixer.plain_dim + mixer.value_dim)
        widest = max(widest, 2 * _LATENT_CONTEXT_CHUNK * expanded)
    return widest + 6 * 2 * batch.tokens * hidden


def expert_workspace_bytes(layer: Layer, hidden: int, batch: Batch, weights: WeightFormat) -> int:
    """Two buffers that stay allocated, with a row for each visit of a token to an expert."""
    if not isinstance(part := layer.feed_forward, Experts) or weights.is_mxfp4:
        return 0
    outer, inner = part.latent_width or hidden, part.expert.width
    return 2 * batch.tokens * part.per_token * (max(inner, outer) + max(2 * inner, outer))


def expert_padding_bytes(layer: Layer, hidden: int, weights: WeightFormat) -> int:
    """The MXFP4 kernel pads the hidden size to a multiple of 256, and an expert's width to 128."""
    if not isinstance(part := layer.feed_forward, Experts) or not weights.is_mxfp4:
        return 0
    width, layout = part.expert.width, LAYOUTS["mxfp4"]
    padded = layout.bytes(width + -width % 128, hidden + -hidden % 256)
    return 3 * part.total * (padded - layout.bytes(width, hidden))
