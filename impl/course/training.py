"""Fine-tuning memory, as a sum of buckets."""

from roofproof.impl.course.model import NOTE, DenseModel, read_dense_model
from roofproof.impl.formulas.adapters import resolve_targets
from roofproof.impl.search import largest
from roofproof.spec.arguments import amount, count, flag
from roofproof.spec.cards import Card, find_card
from roofproof.spec.errors import NotCoveredError
from roofproof.spec.presets import preset
from roofproof.spec.questions import Config, Targets, TrainingMemory
from roofproof.spec.recipe import ALL_LINEAR, Recipe, read_recipe

NOMINAL_COUNTS = {
    "llama-3.2-1b": 1_000_000_000,
    "llama-3.1-8b": 8_000_000_000,
    "llama-3.1-70b": 70_000_000_000,
    "qwen3-1.7b": 1_700_000_000,
    "qwen3-4b": 4_000_000_000,
    "qwen3-32b": 32_000_000_000,
}
# Adafactor's figure applies to adapters only: a full fine-tune factors its state.
OPTIMIZER_BYTES = {"adamw": 8, "adamw_8bit": 2, "lion": 4, "adafactor": 8, "sgd": 0}
NF4_BITS = 4.127


def parameters(config: Config) -> int:
    return read_dense_model(config).parameters()


def lora_parameters(config: Config, rank: int, *, targets: Targets = ALL_LINEAR) -> int:
    model = read_dense_model(config)
    matrices = model.matrices()
    edges = sum(sum(matrices[name]) for name in resolve_targets(targets, matrices))
    return model.layers * count("rank", rank) * edges


def training_memory(
    config: Config,
    *,
    method: str = "lora",
    rank: int = 16,
    targets: Targets = ALL_LINEAR,
    batch: int = 1,
    seq_len: int = 2048,
    optimizer: str = "adamw",
    checkpointing: bool = True,
    eager_attention: bool = False,
    fused_ce: bool = False,
    grad_accum_buffer: bool = False,
    exact_params: bool = False,
    overhead: float = 1.5e9,
    gpu: str | Card | None = None,
) -> TrainingMemory:
    recipe = read_recipe(**{k: value for k, value in locals().items() if k in Recipe._fields})
    model, method, optimizer = read_dense_model(config), recipe.method, recipe.optimizer
    if optimizer not in OPTIMIZER_BYTES:
        raise NotCoveredError(f"the course's rules have no optimizer {optimizer}; use adamw")
    batch, seq_len, overhead = recipe.batch, recipe.seq_len, amount("overhead", overhead)
    adapters = lora_parameters(config, rank, targets=targets)
    nominal = None if flag("exact_params", exact_params) else _nominal_count(config)
    size = nominal or model.parameters()
    if method == "full":
        adapters, state = 0, _full_state(model, size, optimizer, grad_accum_buffer)
    else:
        state = _adapter_state(size, adapters, optimizer, quantized=method == "qlora")

    def buckets(batch: int, seq_len: int) -> dict[str, float]:
        parts = state | {
            "activations": _activations(model, batch, seq_len, checkpointing, eager_attention),
            "logits": 0 if fused_ce else 4 * batch * seq_len * model.vocabulary,
            "overhead": overhead,
        }
        return parts | {"total": sum(parts.values())}

    counted = "the preset's nominal count" if nominal else "counted from the shape"
    memory: TrainingMemory = {
        "adapter_parameters": adapters,
        "state_bytes": sum(state.values()),
        "bytes": buckets(batch, seq_len),
        "notes": [NOTE, f"The model has {size:,} parameters: {counted}."],
    }
    if grad_accum_buffer and method != "full":
        memory["notes"].append("The accumulation buffer changes nothing here: it is for `full`.")
    if gpu is not None:
        capacity = find_card(gpu).memory_bytes
        memory["fits"] = memory["bytes"]["total"] <= capacity
        memory["max_batch"] = largest(lambda n: buckets(n, seq_len)["total"] <= capacity)
        memory["max_seq_len"] = largest(lambda n: buckets(batch, n)["total"] <= capacity)
    return memory


def _nominal_count(config: Config) -> int | None:
    return next((size for name, size in NOMINAL_COUNTS.items() if config == preset(name)), None)


def _full_state(model: DenseModel, size: int, optimizer: str, buffer: bool) -> dict[str, float]:
    optimizer_bytes = OPTIMIZER_BYTES[optimizer] * size
    if optimizer == "adafactor":
        layer_edges = sum(map(sum, model.matrices().values()))
        embedding_edges = model.embeddings * (model.vocabulary + model.hidden)
        optimizer_bytes = 4 * (model.layers * layer_edges + embedding_edges)
    return {
        "weights": 2 * size,
        "adapter_weights": 0,
        "grads": (4 if buffer else 2) * size,
        "master": 4 * size,
        "optimizer": optimizer_bytes,
    }


def _adapter_state(size: int, adapters: int, optimizer: str, quantized: bool) -> dict[str, float]:
    return {
        "weights": NF4_BITS / 8 * size if quantized else 2 * size,
        "adapter_weights": 2 * adapters,
        "grads": 2 * adapters,
        "master": 4 * adapters,
        "optimizer": OPTIMIZER_BYTES[optimizer] * adapters,
    }


def _activations(
    model: DenseModel, batch: int, seq_len: int, checkpointing: bool, eager: bool
) -> int:
    """The constants 34 and 5 are from Korthikanti et al. (2022)."""
    residual_stream = batch * seq_len * model.hidden
    scores = batch * model.heads * seq_len**2 if eager else 0
    one_layer = 34 * residual_stream + 5 * scores
    if checkpointing:
        return one_layer + model.layers * 2 * residual_stream
    return model.layers * one_layer
