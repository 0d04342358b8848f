"""The parts of a layer that work on each token alone."""

from collections.abc import Iterator
from typing import NamedTuple

from roofproof.impl.model.tensors import Role, Tensor, linear, share

GATED = ("gate_proj", "up_proj", "down_proj")
FUSED_GATE = ("gate_up_proj", "down_proj")


class Mlp(NamedTuple):
    width: int
    bias: bool = False
    names: tuple[str, ...] = GATED  # of the matrices that widen, and last the one that narrows

    @property
    def gated(self) -> bool:
        return self.names in (GATED, FUSED_GATE)

    def tensors(self, hidden: int, path: str = "mlp", role: Role = Role.LINEAR) -> Iterator[Tensor]:
        widened = self.width * (2 if self.names == FUSED_GATE else 1)
        for name in self.names[:-1]:
            yield from linear(f"{path}.{name}", hidden, widened, self.bias, role)
        yield from linear(f"{path}.{self.names[-1]}", self.width, hidden, self.bias, role)

    def split(self, ranks: int) -> "Mlp":
        return self._replace(width=share(self.width, ranks, "MLP's width"))


class Experts(NamedTuple):
    total: int
    per_token: int
    expert: Mlp
    shared: Mlp | None = None  # every token visits it
    shared_gate: bool = False
    latent_width: int | None = None  # the experts may work in a narrower space
    router_bias: bool = False
    # What peft's all-linear reaches, which depends on how transformers builds the family.
    adapts_router: bool = False
    adapts_experts: bool = False
    paths: tuple[str, str, str] = ("mlp.gate", "mlp.experts", "mlp.shared_expert")
    latent_names: tuple[str, str] = ("pre_expert_proj", "post_expert_proj")
    held: int | None = None  # by one rank under expert parallelism

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        router, experts, shared = self.paths
        yield from linear(router, hidden, self.total, self.router_bias, Role.ROUTER)
        for tensor in self.expert.tensors(self.latent_width or hidden, experts, Role.EXPERT):
            yield tensor._replace(copies=self.held or self.total, active=self.per_token)
        if self.latent_width:
            into, out_of = (f"mlp.{name}" for name in self.latent_names)
            yield from linear(into, hidden, self.latent_width, self._latent_bias)
            yield from linear(out_of, self.latent_width, hidden, self._latent_bias)
        if self.shared:
            yield from self.shared.tensors(hidden, shared)
        if self.shared_gate:
            yield from linear(f"{shared}_gate", hidden, 1)

    def split(self, ranks: int, dp: int = 1, ep: bool = False) -> "Experts":
        """Each of `ranks × dp` holds a slice of every expert, or with `ep` some experts whole."""
        shared = self.shared and self.shared.split(ranks)
        if ep:
            return self._replace(held=-(-self.total // (ranks * dp)), shared=shared)
        return self._replace(expert=self.expert.split(ranks * dp), shared=shared)

    @property
    def _latent_bias(self) -> bool:
        return bool(self.shared and self.shared.bias)


FeedForward = Mlp | Experts
