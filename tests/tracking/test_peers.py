"""The peers are right, and their timed calls do nothing but attend."""

import os

import pytest

from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.contracts.fused_step import StepInputs, step_of_shape
from roofproof.contracts.shapes import Case
from roofproof.properties.strategies.problems import large_problem
from roofproof.properties.strategies.ragged import Workload
from roofproof.sanitizer.torch_memory import HostWatcher
from roofproof.spec.attention.problem import Attended
from roofproof.tracking.timing import dense, peers
from tools import releases, vllm_peer

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
IN_PAGES = Workload([2, 2], [700, 300], kv_heads=2, group=3, page_size=128, window=200)


def problem_of(case):
    return StepInputs(step_of_shape(case.shape(), "cpu")).attention_problem()


PROBLEMS = {
    "sliding": lambda: problem_of(Case("sliding", 2, 8, 2100)),
    "full": lambda: problem_of(Case("full", 1, 1, 1000)),
    "in pages": lambda: large_problem(IN_PAGES, "cpu"),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("peer", [peers.control, peers.dense_sdpa, peers.flex])
def test_a_peer_is_right(peer, name):
    attend, as_output = peer(problem := PROBLEMS[name]())
    assert_answer_within_bound(problem, Attended(as_output(attend()), None), {})


class Operations(HostWatcher):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.names.append(op.__name__)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", PROBLEMS)
def test_sdpa_is_timed_on_one_operation(name):
    attend, _ = peers.dense_sdpa(PROBLEMS[name]())
    with Operations() as seen:
        attend()
    (only,) = seen.names
    assert "attention" in only


def test_flex_is_given_each_requests_own_blocks_and_reads_them_in_place():
    problem = PROBLEMS["in pages"]()
    _, k, _, mask = dense.in_blocks(problem)
    assert k.data_ptr() == problem.k_cache.data_ptr()
    for request, pages in enumerate([slice(3, 6), slice(0, 3)]):
        listed = mask.kv_indices[request, 0, 0, : mask.kv_num_blocks[request, 0, 0]]
        assert sorted(listed.tolist()) == sorted(problem.page_table[request, pages].tolist())
    assert dense.in_blocks(PROBLEMS["full"]())[3].kv_num_blocks.tolist() == [[[8]]]


VLLM_PEER = """
from roofproof.sanitizer.devices import faithful_to_a_gpu
from roofproof.tracking.timing import peers
from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.spec.attention.problem import Attended
from tests.tracking.test_peers import PROBLEMS

with faithful_to_a_gpu("cpu"):
    for problem in (make() for make in PROBLEMS.values()):
        attend, as_output = peers.vllm(problem)
        assert_answer_within_bound(problem, Attended(as_output(attend()), None), {"p": "cache"})
print("judged")
"""


def test_vllms_kernel_files_alone_make_a_peer_that_is_right(shell, tmp_path):
    (tmp_path / "peer.py").write_text(VLLM_PEER)
    vllm_peer.main([str(tmp_path / "peers")], standalone_mode=False)
    path = [tmp_path / "peers", releases.ROOT]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "TRITON_INTERPRET": "1"}
    result = shell(module="peer", **variables)
    assert (result.status, result.out) == (0, "judged\n"), result.err
