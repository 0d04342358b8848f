"""The law about CUDA graphs, on a stand-in that records torch's operators and replays them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from roofproof.gpu_tests.support.peers import gather_and_sdpa
from roofproof.properties.harness.kernel import KernelSubject
from roofproof.properties.harness.settings import Settings
from roofproof.properties.harness.verdict import run_law
from roofproof.request import all_laws
from roofproof.spec.attention import reference


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.operations.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        for operator, args, kwargs, result in self.operations:
            for kept, fresh in zip(
                tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True
            ):
                kept.copy_(fresh)


class KernelWithGraphs(KernelSubject):
    def lacks(self, need):
        return None


def sound(step):
    reference.store(step)
    attended = gather_and_sdpa(step, reference.scaled_queries(step).bfloat16())()
    return reference.gated(step, attended.float()).bfloat16()


def reads_a_length_back(step):
    return sound(
        step | {"cache_seqlens": step["cache_seqlens"].clamp(max=int(step["cache_seqlens"].max()))}
    )


def bakes_in_the_lengths(step):
    return sound(step | {"cache_seqlens": torch.tensor(step["cache_seqlens"].tolist())})


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [(sound, None), (reads_a_length_back, "capturing"), (bakes_in_the_lengths, "fresh contents")],
)
def test_the_graph_law_tells_kernels_apart(monkeypatch, kernel, reason):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: graph)
    subject = KernelWithGraphs("mine", kernel, Settings(shrink=False))
    outcome = run_law(all_laws()["a_graph_replays_on_fresh_contents"], subject)
    assert outcome.status == ("failed" if reason else "passed"), outcome.reason
    assert (reason or "") in (outcome.reason or "")
