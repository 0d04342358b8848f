"""The course sees every model as a Llama: eight numbers."""

from typing import NamedTuple

from roofproof.impl.families.fields import EXPERT_COUNTS, Fields, as_object
from roofproof.spec.errors import NotCoveredError
from roofproof.spec.questions import Config

NOTE = "Course accounting: rules of thumb for a dense Llama block, shortcuts included."
_NEEDED = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
)


class DenseModel(NamedTuple):
    hidden: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    tied: bool

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def cache_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_width

    @property
    def embeddings(self) -> int:
        """The embedding, and the output head unless it is tied."""
        return 1 if self.tied else 2

    @property
    def embedding_parameters(self) -> int:
        return self.embeddings * self.vocabulary * self.hidden

    def matrices(self, *, square_attention: bool = False) -> dict[str, tuple[int, int]]:
        """One layer's seven matrices, as inputs and outputs."""
        query_width = self.hidden if square_attention else self.heads * self.head_dim
        return {
            "q_proj": (self.hidden, query_width),
            "k_proj": (self.hidden, self.kv_width),
            "v_proj": (self.hidden, self.kv_width),
            "o_proj": (query_width, self.hidden),
            "gate_proj": (self.hidden, self.mlp_width),
            "up_proj": (self.hidden, self.mlp_width),
            "down_proj": (self.mlp_width, self.hidden),
        }

    def parameters(self, *, square_attention: bool = False) -> int:
        """The serving and latency rules take q and o as square; the training rule does not."""
        matrices = self.matrices(square_attention=square_attention).values()
        norm = self.hidden
        layer = sum(inputs * outputs for inputs, outputs in matrices) + 2 * norm
        return self.layers * layer + self.embedding_parameters + norm


def read_dense_model(config: Config) -> DenseModel:
    outer = as_object("config", config)
    text = as_object("text_config", outer.get("text_config") or outer)
    fields = Fields(text, {"tie_word_embeddings": outer.get("tie_word_embeddings", False)})
    for key in EXPERT_COUNTS:
        if fields.get(key):
            raise NotCoveredError(f"the course's rules have no experts, and the config sets {key}")
    for key in _NEEDED:
        if fields.get(key) is None:
            raise NotCoveredError(f"the course's rules need {key}, which the config does not give")
    return DenseModel(
        fields.size("hidden_size"),
        fields.size("intermediate_size"),
        fields.depth(),
        *fields.heads(),
        fields.size("vocab_size"),
        fields.flag("tie_word_embeddings"),
    )
