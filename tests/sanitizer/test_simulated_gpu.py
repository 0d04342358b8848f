"""Code written for CUDA runs unchanged, and the process is as it was afterwards."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu
from roofproof.sanitizer.limits import SimulationLimitError, limit_behind
from roofproof.spec.cards import CARDS

pytestmark = pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


@pytest.fixture
def h200():
    with faithful_to_a_gpu("cpu"), simulated_gpu(find_gpu()):
        yield


@triton.jit
def add(x, amount, size: tl.constexpr):
    at = x + tl.arange(0, size)
    tl.store(at, tl.load(at) + amount)


def under_a_device_block():
    with torch.device("cuda"):
        assert torch.ones(2).is_cuda
        return torch.ones(2)


PLACES = {
    "a string": (lambda: torch.ones(2, device="cuda"), CUDA),
    "an index": (lambda: torch.ones(2, device=0), CUDA),
    "cuda()": (lambda: torch.ones(2).cuda(0, non_blocking=True), CUDA),
    "to, with a dtype": (lambda: torch.ones(2).to("cuda:0", torch.float16), CUDA),
    "to another tensor": (lambda: torch.ones(2).to(torch.ones(1).cuda()), CUDA),
    "a list": (lambda: torch.tensor([1, 2], device=CUDA), CUDA),
    "like": (lambda: torch.empty_like(torch.ones(2).cuda()), CUDA),
    "new": (lambda: torch.ones(2).cuda().new_zeros(3), CUDA),
    "a block": (under_a_device_block, CUDA),
    "a module": (lambda: torch.nn.Linear(2, 2).to("cuda").weight, CUDA),
    "a generator": (lambda: torch.randn(2, generator=torch.Generator("cuda"), device="cuda"), CUDA),
    "no device": (lambda: torch.arange(2) + 1, CPU),
    "cpu()": (lambda: torch.ones(2).cuda().cpu()[1:], CPU),
    "pinned": (lambda: torch.ones(2, pin_memory=True).pin_memory(), CPU),
    "numpy": (lambda: torch.from_numpy(np.ones(2)), CPU),
    "meta": (lambda: torch.ones(2, device="meta") + 1, torch.device("meta")),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_tensor_is_where_cuda_would_put_it(h200, name):
    make, device = PLACES[name]
    tensor = make()
    assert (tensor.device, tensor.is_cuda) == (device, device == CUDA)


def test_a_move_between_devices_is_a_copy(h200):
    host = torch.zeros(2)
    there = host.cuda()
    back = there.cpu()
    there += 1
    assert (host.tolist(), back.tolist(), there.cuda() is there) == ([0, 0], [0, 0], True)


@pytest.mark.parametrize("name", CARDS)
def test_torch_and_triton_describe_the_same_gpu(name):
    with simulated_gpu(find_gpu(name)):
        card, driver = torch.cuda.get_device_properties(), triton.runtime.driver.active
        target, described = driver.get_current_target(), driver.utils.get_device_properties(0)
        is_amd = torch.version.hip is not None
    assert is_amd == name.startswith("mi") == (target.backend == "hip")
    assert card.multi_processor_count == described["multiprocessor_count"]
    assert target.warp_size == card.warp_size == (64 if is_amd else 32)
    architecture = card.gcnArchName.partition(":")[0] if is_amd else 10 * card.major + card.minor
    assert target.arch == architecture


def test_autocast_casts(h200):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.get_autocast_dtype("cuda") == torch.float16
        with torch.autocast("cuda", torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
    assert (x @ x).dtype == torch.float32


def test_attention_runs_under_a_back_end_that_only_a_gpu_has(h200):
    x = torch.ones(1, 1, 2, 8, device="cuda")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert torch.nn.functional.scaled_dot_product_attention(x, x, x).equal(x)


def test_streams_nest_and_events_can_be_timed(h200):
    side, start, end = torch.Stream(CUDA), torch.cuda.Event(True), torch.Event(CUDA)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.cuda.device(CUDA):
        assert triton.runtime.driver.active.get_current_stream(0) == side.cuda_stream != 0
        torch.ones(1, device="cuda").record_stream(side)
        start.record()
        end.record()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert start.elapsed_time(end) > 0
    assert triton.testing.do_bench(lambda: None) > 0


def test_a_graph_runs_only_when_replayed_and_on_the_present_contents(h200):
    x, graph, amount = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph(), 1
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        size = int(torch.tensor([1, 3]).sum())  # the host's own work is not captured
        x.mul_(2)
        add[lambda meta: (meta["size"] // 4,)](x, amount, size)
        total = x.sum() + torch.ones((), device="cuda")
    assert x.tolist() == [0] * 4
    x.fill_(10)
    graph.replay()
    graph.replay()
    assert (x.tolist(), total.item()) == ([43] * 4, 173)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.sum()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: torch.cuda.synchronize(),
    ],
)
def test_the_host_cannot_wait_in_a_capture(h200, wait):
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(x)


@triton.jit
def count_to(x, limit):
    count = 0
    while tl.condition(count < limit, disable_licm=True):
        count += 1
    tl.store(x, count)


def test_a_loop_with_hints_ends(h200):
    x = torch.zeros(1, device="cuda", dtype=torch.int32)
    count_to[(1,)](x, 3)
    assert x.item() == 3


def plus_one(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    result = x + torch.zeros(4, device="cuda")
    torch.library.wrap_triton(add)[(1,)](result, 1, 4)
    return result


def test_an_operator_that_is_registered_for_cuda_runs(h200):
    only_cuda = torch.library.custom_op("tests::a", plus_one, mutates_args=(), device_types="cuda")
    of_triton = torch.library.triton_op("tests::b", plus_one, mutates_args=())
    library = torch.library.Library("tests", "FRAGMENT")
    library.define("c(Tensor x) -> Tensor")
    library.impl("c", plus_one, "CUDA")
    library.impl("c", torch.zeros_like, "CPU")
    for operator in (only_cuda, of_triton, torch.ops.tests.c):
        assert operator(torch.ones(4, device="cuda")).tolist() == [2] * 4


def test_a_kernel_poses_as_a_compiled_one(h200):
    assert isinstance(add, triton.runtime.JITFunction)
    assert [each.is_constexpr for each in add.params] == [False, False, True]
    assert add.cache_key
    x = torch.zeros(4, device="cuda")
    kept = add[(1,)](x, 2, size=4)
    kept[1, 1, 1](x, 3, 4)
    assert x.tolist() == [5] * 4


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: torch.cuda.current_blas_handle(), "torch.cuda.current_blas_handle"),
        (lambda: torch.cuda.get_device_properties(0).clock_rate, "clock_rate"),
        (
            lambda: triton.runtime.driver.active.utils.get_device_properties(0)["sm_clock_rate"],
            "sm_clock_rate",
        ),
        (lambda: torch.cuda.Stream().ipc_handle(), "Stream.ipc_handle"),
        (lambda: add.warmup(torch.float32, 1, 4, grid=(1,)).n_regs, "a compiled kernel's n_regs"),
        (lambda: torch.ones(2, dtype=torch.float8_e5m2).cuda().cumsum(0), "torch's cumsum"),
    ],
)
def test_what_is_not_simulated_is_named_as_our_limit(h200, use, feature):
    with pytest.raises((SimulationLimitError, AttributeError)) as raised:
        use()
    limit = limit_behind(raised.value)
    assert limit.feature == feature
    assert "test_simulated_gpu.py:" in limit.message


def state_of_the_process():
    modules = (
        torch,
        torch.cuda,
        torch.accelerator,
        torch.version,
        triton.runtime.driver,
        type(add),
    )
    return (
        [{k: v for k, v in vars(each).items() if k != "_lazy_seed_tracker"} for each in modules],
        torch.ones(1).device,
        torch.get_autocast_dtype("cpu"),
        torch.overrides._get_current_function_mode_stack(),
        torch.utils._python_dispatch._get_current_dispatch_mode_stack(),
    )


def test_the_process_is_left_as_it_was_even_after_an_error():
    gpu = find_gpu("mi300x")
    with simulated_gpu(gpu):  # torch imports some of its parts on first use
        torch.ones(1, device="cuda")
    before = state_of_the_process()
    with pytest.raises(ZeroDivisionError), simulated_gpu(gpu):  # noqa: PT012
        torch.set_default_device("cuda")
        with torch.autocast("cuda"):
            assert torch.ones(1).is_cuda
        torch.cuda.CUDAGraph().capture_begin()
        raise ZeroDivisionError
    assert state_of_the_process() == before
    with simulated_gpu(gpu):
        assert torch.ones(1).is_cuda  # as a module set it when it was imported
        torch.set_default_device(None)
