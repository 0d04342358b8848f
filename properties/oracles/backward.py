"""A real forward and backward pass on the meta device, and the FLOPs that they do."""

from fractions import Fraction
from typing import NamedTuple

import torch

from roofproof.harness.errors import require
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.flops import NeededFlops
from roofproof.properties.oracles.forward import runnable, token_ids
from roofproof.properties.oracles.models import is_recurrent
from roofproof.spec.questions import Config


class PassFlops(NamedTuple):
    forward: int  # with the head on every token
    with_backward: int


class LastToken(NamedTuple):
    """Its part of the forward pass, which is the work of decoding it."""

    flops: int
    attention: int  # the part of `flops` that multiplies its queries, keys and values
    indexing: int  # the part that chooses its keys, in sparse attention
    own_key: int  # the part of `flops` that pairs it with itself


class TrainingFlops(NamedTuple):
    masked: PassFlops  # attended pairs only
    unmasked: PassFlops
    last_token: LastToken


@cached_oracle
def training(config: Config, tokens: int) -> TrainingFlops:
    require(not is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    model = runnable(config, tokens)
    flops = NeededFlops(model, tokens)
    with flops.counting(), torch.enable_grad():
        logits = model(input_ids=token_ids(tokens), use_cache=True, logits_to_keep=0)["logits"]
        forward = flops.counted()
        torch.autograd.grad(logits.sum(), [*model.parameters()], allow_unused=True)

    def needed(masked: bool) -> PassFlops:
        return PassFlops(
            forward - flops.discarded(masked=masked),
            flops.counted() - flops.discarded(masked=masked, backward=True),
        )

    return TrainingFlops(needed(True), needed(False), _last_token(flops, forward, tokens))


def _last_token(flops: NeededFlops, forward: int, tokens: int) -> LastToken:
    paired = [each for each in flops.products if each.needed.by_the_last_token]
    square = sum(each.flops for each in paired)
    alike = Fraction(forward - flops.discarded(masked=False) - square, tokens)
    own = [(each.kind, each.flops * (each.needed.by_the_last_token or 0)) for each in paired]
    return LastToken(
        flops=int(alike + sum(part for _, part in own)),
        attention=int(sum(part for kind, part in own if kind == "Attention")),
        indexing=int(sum(part for kind, part in own if kind == "Indexer")),
        own_key=square // tokens**2,
    )
