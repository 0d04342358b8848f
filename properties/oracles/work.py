"""The work of a forward pass, in the parts that the field's conventions count in different ways."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from roofproof.properties.oracles.flops import Mask, Paired

ATTENTION, SPARSE_ATTENTION, INDEXER = "attention", "sparse attention", "indexer"


class Weights(NamedTuple):
    """How many weights of each kind one token meets, where a convention needs to know."""

    head: int = 0
    head_bias: int = 0
    router: int = 0
    router_bias: int = 0
    shared_expert_gate: int = 0
    indexer: int = 0
    experts: int = 0  # the matrices of those that the token is routed to
    stored_experts: int = 0  # the matrices of all of them
    expert_biases: int = 0
    biases: int = 0  # all the others
    layer_norms: int = 0  # around a layer's attention and its MLP
    final_norm: int = 0
    latent_norms: int = 0
    attention_norms: int = 0  # of queries and keys; also attention's sinks
    recurrent: int = 0  # all but the matrices: convolutions, decay rates, norms and biases
    embedding_row: int = 0
    other_rows: int = 0  # that it looks up, such as its position's
    edges: int = 0  # no weights, but the inputs and outputs of all its matrices


class Pairing(NamedTuple):
    """The products of queries and keys, summed over the layers that have one mask."""

    kind: str
    mask: Mask
    shares_a_cache: bool  # it reads an earlier layer's keys and values
    flops_per_pair: int
    absorbed_flops_per_pair: int  # if latent attention multiplies with the latents themselves
    bytes_per_key: int


class Work(NamedTuple):
    tokens: int
    layers: int
    matrix_flops: int  # of every product with a weight but the head's, for all the tokens
    weights: Weights
    pairings: list[Pairing]
    state_entries: int  # of the recurrent layers' states, without their convolutions'
    state_bytes: int  # with them

    @property
    def attention_flops(self) -> int:
        """Of the attended pairs."""
        return sum(each.flops_per_pair * each.mask.pairs for each in self.pairings)

    @property
    def matrix_flops_per_token(self) -> int:
        return self.matrix_flops // self.tokens

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Work":
        work = cls._make(fields)
        plain = map(Pairing._make, work.pairings)
        pairings = [each._replace(mask=Mask._make(each.mask)) for each in plain]
        return work._replace(weights=Weights._make(work.weights), pairings=pairings)


def weights_by_kind(model: Any, recurrent_mixers: list[Any], experts_per_token: int) -> Weights:
    head = model.get_output_embeddings()
    counts = Counter(head=head.weight.numel(), edges=sum(head.weight.shape))
    if getattr(head, "bias", None) is not None:
        counts["head_bias"] = head.bias.numel()
    for path, modules in _modules_run_on_text("", [model]):
        module = modules[-1]
        if module is head:
            continue
        if isinstance(module, torch.nn.Embedding):
            is_of_tokens = module is model.get_input_embeddings()
            counts["embedding_row" if is_of_tokens else "other_rows"] += module.embedding_dim
            continue
        for name, weight in module.named_parameters(recurse=False):
            copies, shape = 1, weight.shape
            if ".experts." in f"{path}." and len(shape) > 1:  # the first dimension counts them
                copies, shape = experts_per_token, shape[1:]
            is_matrix = len(shape) == 2
            is_recurrent = any(each in recurrent_mixers for each in modules)
            if is_recurrent or isinstance(module, torch.nn.Conv1d):
                is_matrix &= isinstance(module, torch.nn.Linear)
                kind = None if is_matrix else "recurrent"
            elif is_matrix:
                kind = _kind_of_matrix(f"{path}.{name}")
            else:
                kind = _kind_of_vector(f"{path}.{name}", modules)
            if kind:
                counts[kind] += copies * shape.numel()
            if is_matrix:
                counts["edges"] += copies * sum(shape)
            if kind == "experts":
                counts["stored_experts"] += weight.numel()
    return Weights(**counts)


def _modules_run_on_text(path: str, modules: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """The last of `modules` and all within it: each one's path, and the modules along that."""
    yield path, modules
    for name, child in modules[-1].named_children():
        if "CrossAttentionDecoder" not in type(child).__name__:
            yield from _modules_run_on_text(f"{path}.{name}", [*modules, child])


def _is_a_routers(path: str) -> bool:
    return bool(re.search(r"\.(router|gate)\.", path)) and "attn." not in path


def _kind_of_matrix(path: str) -> str | None:
    if _is_a_routers(path):
        return "router"
    for kind in ("experts", "shared_expert_gate", "indexer"):
        if f".{kind}." in path:
            return kind
    return None


def _kind_of_vector(path: str, modules: list[Any]) -> str:
    if path.endswith("bias") and "Norm" not in type(modules[-1]).__name__:
        if _is_a_routers(path):
            return "router_bias"
        return "expert_biases" if ".experts." in path else "biases"
    if not re.search(r"\.\d+\.", path):  # no layer's number
        return "final_norm"
    if "_a_layernorm." in path:
        return "latent_norms"
    if any(type(module).__name__.endswith("Attention") for module in modules):
        return "attention_norms"
    return "layer_norms"


def pairings_of(paired: list[Paired], cache: Any) -> list[Pairing]:
    merged: dict[tuple[str, Mask, bool], Pairing] = {}
    latest_bytes: dict[str | None, int] = {}  # by layer type: those that a later layer may share
    for module, flops, mask in paired:
        kind = _kind_of_pairing(module)
        shares = bool(getattr(module, "is_kv_shared_layer", False))
        layer_type = getattr(module, "layer_type", None)
        if not shares:
            latest_bytes[layer_type] = _bytes_per_key(module, kind, cache)
        sums = merged.get((kind, mask, shares), Pairing(kind, mask, shares, 0, 0, 0))
        merged[kind, mask, shares] = sums._replace(
            flops_per_pair=sums.flops_per_pair + flops,
            absorbed_flops_per_pair=sums.absorbed_flops_per_pair + _absorbed(module, kind, flops),
            bytes_per_key=sums.bytes_per_key + latest_bytes.get(layer_type, 0),
        )
    return list(merged.values())


def _kind_of_pairing(module: Any) -> str:
    if type(module).__name__.endswith("Indexer"):
        return INDEXER
    return SPARSE_ATTENTION if hasattr(module, "indexer") else ATTENTION


def _absorbed(module: Any, kind: str, flops_per_pair: int) -> int:
    latent = getattr(module, "kv_lora_rank", None)
    if kind == INDEXER or not latent:
        return flops_per_pair
    expanded = module.qk_nope_head_dim + module.qk_rope_head_dim + module.v_head_dim
    return int(flops_per_pair * (2 * latent + module.qk_rope_head_dim) // expanded)


def _bytes_per_key(module: Any, kind: str, cache: Any) -> int:
    index = getattr(module, "layer_idx", None)
    if index is None or index >= len(cache.layers):
        return 0
    held = vars(cache.layers[index])
    own = {name: held.get(name) for name in ("keys", "values")}
    if kind == INDEXER:  # whatever else the layer holds
        own = {name: value for name, value in held.items() if name not in own}
    return sum(each[..., :1, :].nbytes for each in tensors_in(own) if each.dim() > 1)


def tensors_in(value: object) -> list[torch.Tensor]:
    """Those with floating-point values, in a dict or in the dicts within it."""
    if isinstance(value, dict):
        return [tensor for each in value.values() for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) and value.is_floating_point() else []
