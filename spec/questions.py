"""The calculator contract: each question, with its arguments, options and answer.

A question is one method of `Calculator`, and is declared nowhere else. The harness, `explore` and
the manual's table all read it from here, through `schema.py`:

- the docstring says what it returns;
- every calculator takes the parameters that have no default; those with a default are options;
- the return type gives the answer's keys, and what each may hold.

Sizes are bytes and times are seconds.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict

from roofproof.spec.cards import CARDS


class Variable(NamedTuple):
    """Marks an argument that `explore` can search over."""

    name: str  # in a claim
    values: Sequence[Any]  # numbers ascend
    edges: tuple[Any, ...] = ()  # a few that are tried with every pinned config
    realistic: Sequence[Any] = ()  # under --realistic, where that narrows `values`
    is_split: bool = False  # a number of GPUs, of which a model allows only a few


class Usually(NamedTuple):
    """Marks the value that `explore` gives an argument that a claim leaves out.

    Such an argument's variable varies only if the claim names it, or `--set` does.
    """

    value: object


class Keys(tuple[str, ...]):
    """Marks the keys of a dict whose values all have one type."""


SIGNED = "signed"  # marks a number that may be negative
RANGE = "range"  # marks a list of two numbers: the lowest and the highest

Config = Mapping[str, Any]
"""A Hugging Face config.json as a plain dict."""

Targets = str | Sequence[str]
"""LoRA targets: "all-linear", or names such as "q,v" or ["q_proj", "v_proj"]."""

Tokens = Annotated[
    int, Variable("tokens", range(1, 2**24 + 1), (1, 7, 2**24), range(512, 2**17 + 1))
]
Degree = Annotated[
    int, Variable("degree", range(1, 129), (1, 2, 4), (1, 2, 4, 8, 16, 32), is_split=True)
]
Bits = Annotated[int, Variable("bits", (4, 8, 16), (4, 16))]
Rank = Annotated[int, Variable("rank", range(1, 1025), (1, 1024), range(4, 257))]
Sequences = Annotated[int, Usually(1)]
Chats = Annotated[Sequences, Variable("chats", range(1, 4097), realistic=range(1, 257))]
Batch = Annotated[Sequences, Variable("batch", range(1, 1025), realistic=range(1, 65))]
Tp = Annotated[int, Variable("tp", range(1, 65), realistic=(1, 2, 4, 8), is_split=True)]
Gpu = Annotated[str, Usually("h100"), Variable("gpu", tuple(CARDS))]

Bound = Literal["arithmetic", "memory", "link"]  # "link" only under tensor parallelism

METHODS = ("full", "lora", "qlora")
SEQUENCE_TERMS = ("logits", "checkpoint_inputs", "mlp_recompute", "naive_scores", "kv_cache")
STATE_BUCKETS = ("weights", "adapter_weights", "grads", "master", "optimizer")
TRAINING_BUCKETS = (*STATE_BUCKETS, "activations", "logits", "overhead")
SERVING_PARTS = ("weights", "kv_cache", "activations", "overhead")

SequenceBytes = Annotated[Mapping[str, float], Keys(SEQUENCE_TERMS)]


class TrainingMemory(TypedDict):
    adapter_parameters: int
    state_bytes: float
    bytes: Annotated[dict[str, float], Keys((*TRAINING_BUCKETS, "total"))]  # per GPU
    fits: NotRequired[bool]  # these three only with `gpu`
    max_batch: NotRequired[int]
    max_seq_len: NotRequired[int]
    deepspeed_bytes: NotRequired[int]  # under zero2; with it, a fit claims to hold for DeepSpeed
    notes: list[str]


class ServingMemory(TypedDict):
    bytes: Annotated[dict[str, int], Keys((*SERVING_PARTS, "total"))]  # per GPU
    cache_budget_bytes: Annotated[int, SIGNED]  # negative when even an empty cache does not fit
    cache_budget_range_bytes: NotRequired[Annotated[list[int], RANGE]]  # the likely budgets
    startup_cache_bytes: NotRequired[int]  # a calculator that returns this claims to follow vLLM
    source: NotRequired[str]  # "transformers" if it built the model, and so cannot judge it
    fits: bool
    cards_needed: int | None
    chats_that_fit: int
    max_context: int
    notes: list[str]


class Pass(TypedDict):
    flops: int
    bytes: int
    intensity: float
    seconds: float
    bound: Bound
    busy: float
    expected_seconds: NotRequired[float]  # of decode: with the experts that a batch touches


class PassTimes(TypedDict):
    prefill: Pass
    decode: Pass
    ridge: float
    tokens_per_second: float
    prefill_in_decode_steps: float
    first_arithmetic_prompt: int | None
    notes: list[str]


class Calculator(Protocol):
    """Any module or object with some of these functions. It needs no type from here."""

    def parameters(self, config: Config) -> float:
        """The language model's parameters with its output head. Tied weights count once, and
        vision encoders and draft layers are left out."""

    def active_parameters(self, config: Config) -> float:
        """`parameters`, minus the experts and any other layers that one token does not use."""

    def weight_bytes(self, config: Config, bits: Bits) -> float:
        """The embedding and the output head at 16 bits and all else at `bits`, with no scales."""

    def kv_cache_bytes(self, config: Config, tokens: Tokens) -> float:
        """One sequence's cache at 16 bits. A sliding layer holds its window, or one token less.
        Recurrent state is as transformers keeps it."""

    def lora_parameters(self, config: Config, rank: Rank) -> float:
        """The parameters that peft trains for `all-linear`. On experts, any one of the field's
        conventions is accepted."""

    def prefill_flops(self, config: Config, tokens: Tokens) -> float:
        """The FLOPs of a prefill's matrix products: attended query-key pairs, active experts, and
        the head on the last token. Any one [convention](conventions.md) will do."""

    def training_flops(self, config: Config, tokens: Tokens, *, causal: bool = True) -> float:
        """The FLOPs of one sequence's forward and backward pass, as MFU counts them: every weight
        trained, no layer recomputed, the head on every token, no embedding look-up. With
        `causal=False` nothing is halved for causality, and a sliding layer counts
        `min(tokens, window)` keys per query. It may decline either value. With no such keyword, it
        may follow either."""

    def decode_flops(self, config: Config, tokens: Tokens) -> float:
        """The FLOPs of one new token after that many. Its own key may be left out, and latent
        attention may be expanded or absorbed."""

    def peak_flops(self, gpu: Gpu, dtype: Annotated[str, Usually("bf16")]) -> float:
        """A GPU's dense FLOPs per second, for `"bf16"`, `"fp8"` or `"fp4"`."""

    def ulysses_bytes(self, config: Config, tokens: Tokens, degree: Degree) -> float:
        """The bytes that one rank sends in one layer's forward pass under Ulysses, at 16 bits."""

    def ring_bytes(self, config: Config, tokens: Tokens, degree: Degree) -> float:
        """The bytes that one rank sends in one layer's forward pass under Ring, at 16 bits."""

    def sequence_bytes(self, config: Config, tokens: Tokens, degree: Degree) -> SequenceBytes:
        """The memory on one of `degree` ranks that share a sequence, at 16 bits."""

    def training_memory(
        self,
        config: Config,
        *,
        method: Annotated[str, Usually("lora")],
        batch: Batch,
        seq_len: Tokens,
        rank: Rank = 16,
        targets: Targets = "all-linear",
        optimizer: str = "adamw",
        checkpointing: bool = True,
        eager_attention: bool = False,
        fused_ce: bool = False,
        grad_accum_buffer: bool = False,
        precision: str = "bf16",
        keep_logits: bool = False,
        gpus: int | None = None,
        sharding: str = "ddp",
        degree: Degree = 1,
        overhead: float = 1.5e9,
        gpu: Gpu | None = None,
    ) -> TrainingMemory:
        """The memory per GPU at the peak of one fine-tuning step, as `train` prints it."""

    def serving_memory(
        self,
        config: Config,
        *,
        gpu: Gpu,
        context: Tokens,
        chats: Chats,
        bits: Bits | None = None,
        quant: str | None = None,
        kv_bits: int | None = None,
        tp: Tp = 1,
        pp: int = 1,
        utilization: float | None = None,
        max_num_seqs: int | None = None,
        max_num_batched_tokens: int | None = None,
        block_size: int | None = None,
        ep: bool = False,
        dp: int = 1,
        text_only: bool = False,
    ) -> ServingMemory:
        """The memory per GPU to serve `chats` concurrent sequences, as `serve` prints it."""

    def pass_times(
        self,
        config: Config,
        *,
        gpu: Gpu,
        prompt: Tokens,
        batch: Batch = 1,
        bits: Bits | None = None,
        quant: str | None = None,
        kv_bits: int = 16,
        tp: Tp = 1,
    ) -> PassTimes:
        """The roofline time of a prefill and the next decode step, as `latency` prints it."""
