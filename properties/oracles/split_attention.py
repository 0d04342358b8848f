"""Causal attention over a sequence that is split among the ranks of torch.distributed.

Both schemes are written here, so they are roofproof's own code and not a framework's. Each run on
real tensors is checked against torch's SDPA. Tensors are [tokens, heads, head size], in bf16.
Each rank holds a run of the tokens.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

Scheme = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int


def ulysses(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Trades tokens for heads, attends, and trades back."""
    ranks = dist.get_world_size()
    copies = math.lcm(k.shape[1], ranks) // k.shape[1]  # so that each rank gets whole KV heads
    k, v = (x.repeat_interleave(copies, dim=1) for x in (k, v))
    q, k, v = (
        _exchange(x.unflatten(1, (ranks, -1)).transpose(0, 1)).flatten(0, 1) for x in (q, k, v)
    )
    output, _ = _attend(q, k, v, causal=True)
    return _exchange(output.bfloat16().unflatten(0, (ranks, -1))).transpose(0, 1).flatten(1, 2)


def ring(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Passes keys and values round, and merges each block's result by its log-sum-exp."""
    rank, ranks, block = dist.get_rank(), dist.get_world_size(), torch.stack([k, v])
    output, weight = _attend(q, k, v, causal=True)
    for hop in range(1, ranks):
        sent, block = block, torch.empty_like(block)
        for transfer in dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, sent, (rank + 1) % ranks),
                dist.P2POp(dist.irecv, block, (rank - 1) % ranks),
            ]
        ):
            transfer.wait()
        if hop <= rank:  # the later blocks are masked
            more, its_weight = _attend(q, block[0], block[1], causal=False)
            output = output.lerp(more, torch.sigmoid(its_weight - weight))
            weight = torch.logaddexp(weight, its_weight)
    return output.bfloat16()


SCHEMES: dict[str, Scheme] = {"ulysses": ulysses, "ring": ring}


def run_on_this_rank(scheme: str, heads: Heads, tokens: int, device: str) -> int:
    """The bytes sent. Unless on the meta device, it checks the output against one process's."""
    shapes = [(tokens, count, heads.size) for count in (heads.queries, heads.keys, heads.keys)]
    if device == "meta":
        whole = [torch.empty(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    else:
        seeded = torch.Generator().manual_seed(0)
        whole = [
            torch.randn(shape, generator=seeded).to(device, torch.bfloat16) for shape in shapes
        ]
    rank, ranks = dist.get_rank(), dist.get_world_size()
    with _SentBytes() as counter:
        output = SCHEMES[scheme](*(x.chunk(ranks)[rank] for x in whole))
    if device != "meta":
        q, k, v = (x.float().transpose(0, 1) for x in whole)
        want = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
        own = want.transpose(0, 1).chunk(ranks)[rank]
        torch.testing.assert_close(output.float(), own, rtol=2**-8, atol=1e-4)  # one bf16 rounding
    return int(counter.sent)


def _exchange(by_rank: torch.Tensor) -> torch.Tensor:
    sent = by_rank.contiguous()
    dist.all_to_all_single(received := torch.empty_like(sent), sent)
    return received


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = torch.einsum("qhe,khe->hqk", q.float(), k) / math.sqrt(q.shape[2])
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    return torch.einsum("hqk,khe->qhe", scores.softmax(-1), v), scores.logsumexp(-1).T[..., None]


class _SentBytes(TorchDispatchMode):
    """Counts at the collectives themselves, so that it sees whatever really leaves the rank."""

    sent = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, ranks = str(operator), dist.get_world_size()
        if name.startswith("c10d.alltoall_base"):
            self.sent += arguments[1].nbytes * (ranks - 1) // ranks  # one part stays at home
        elif name.startswith("c10d.send"):
            self.sent += sum(tensor.nbytes for tensor in arguments[0])
        elif name.startswith("c10d.") and not name.startswith("c10d.recv"):
            raise RuntimeError(f"the bytes of {name} are not counted")
        return operator(*arguments, **(options or {}))
