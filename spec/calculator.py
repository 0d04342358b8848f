"""The calculator contract.

A calculator is any module or object with some of the functions of `Calculator`. It takes and
returns plain data, so it needs no type from here. Sizes are bytes and times are seconds.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Config = Mapping[str, Any]
"""A Hugging Face config.json as a plain dict."""

Targets = str | Sequence[str]
"""LoRA targets: "all-linear", or names such as "q,v" or ["q_proj", "v_proj"]."""

Bound = Literal["arithmetic", "memory", "link"]  # the link binds only under tensor parallelism

METHODS = ("full", "lora", "qlora")
SEQUENCE_TERMS = ("logits", "checkpoint_inputs", "mlp_recompute", "naive_scores", "kv_cache")
STATE_BUCKETS = ("weights", "adapter_weights", "grads", "master", "optimizer")
TRAINING_BUCKETS = (*STATE_BUCKETS, "activations", "logits", "overhead")
SERVING_PARTS = ("weights", "kv_cache", "activations", "overhead")


class NotCoveredError(ValueError, NotImplementedError):
    """The input is valid, but this calculator has no answer for it that it can stand behind."""


class SplitError(ValueError):
    """The model cannot be split over that many ranks."""


class TrainingMemory(TypedDict):
    adapter_parameters: int
    state_bytes: float
    bytes: dict[str, float]  # TRAINING_BUCKETS and "total", on one GPU
    fits: NotRequired[bool]
    max_batch: NotRequired[int]
    max_seq_len: NotRequired[int]
    notes: list[str]


class ServingMemory(TypedDict):
    bytes: dict[str, int]  # SERVING_PARTS and "total", on one GPU
    cache_budget_bytes: int  # negative when even an empty cache does not fit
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


class PassTimes(TypedDict):
    prefill: Pass
    decode: Pass
    ridge: float
    tokens_per_second: float
    prefill_in_decode_steps: float
    first_arithmetic_prompt: int | None
    notes: list[str]


class Calculator(Protocol):
    """Every function is optional. Raising NotImplementedError declines one input."""

    def parameters(self, config: Config) -> float:
        """The language model with its output head. Tied weights count once."""

    def weight_bytes(self, config: Config, bits: int) -> float:
        """The embedding and the head at 16 bits, all else at `bits`, with no scales."""

    def kv_cache_bytes(self, config: Config, tokens: int) -> float:
        """One sequence's cache at 16 bits. A sliding layer holds its window, or one token less."""

    def lora_parameters(self, config: Config, rank: int) -> float:
        """What peft trains for `all-linear`."""

    def prefill_flops(self, config: Config, tokens: int) -> float:
        """A prefill's matrix products: attended pairs only, and the head on the last token."""

    def ulysses_bytes(self, config: Config, tokens: int, degree: int) -> float:
        """What one rank sends in one layer's forward pass under Ulysses, at 16 bits."""

    def ring_bytes(self, config: Config, tokens: int, degree: int) -> float:
        """What one rank sends in one layer's forward pass under Ring attention, at 16 bits."""

    def sequence_bytes(self, config: Config, tokens: int, degree: int) -> Mapping[str, float]:
        """SEQUENCE_TERMS at 16 bits, on one of `degree` ranks that share a sequence."""

    def training_memory(
        self, config: Config, *, method: str, batch: int, seq_len: int
    ) -> TrainingMemory:
        """One fine-tuning step. Further keywords are named like the options of `train`."""

    def serving_memory(
        self, config: Config, *, gpu: str, context: int, chats: int
    ) -> ServingMemory:
        """A serving load on a card. Further keywords are named like the options of `serve`."""

    def pass_times(self, config: Config, *, gpu: str, prompt: int) -> PassTimes:
        """A prefill and the next decode step. Further keywords are named as in `latency`."""
