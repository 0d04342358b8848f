"""The law about CUDA graphs, on a stand-in that records torch's operators and replays them."""

import pytest
import torch

from roofproof.contracts.fused_step import KernelSubject
from roofproof.harness.running.verdict import run_law
from roofproof.harness.settings import Settings
from roofproof.request import all_laws
from roofproof.spec.attention import reference
from roofproof.tracking.timing.peers import gather_and_sdpa
from tests.mock_cuda import RecordedGraph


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
