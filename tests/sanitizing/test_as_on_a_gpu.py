"""What tests commonly do around a launch passes, or is a gap."""

import ctypes
import io

import pytest
import safetensors.torch
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure

from roofproof.sanitizing.outcomes import described, why_not_run
from tests.sanitizing.conftest import faults
from tests.sanitizing.test_launches import doubled


@pytest.mark.parametrize("name", ["manual_seed", "manual_seed_all"])
def test_a_seed_for_the_device_repeats_its_numbers(observe, name):
    def draw(seed):
        getattr(torch.cuda, name)(seed)
        drawn.append(torch.randn(4, device="cuda").tolist())

    drawn = []
    with torch.random.fork_rng(devices=[]):
        for seed in (1, 1, 2):
            observe(draw, seed)
    assert drawn[0] == drawn[1] != drawn[2]


def test_the_devices_random_state_can_be_restored(observe):
    def draw_twice():
        state, first = torch.cuda.get_rng_state_all(), torch.randn(4, device="cuda")
        torch.cuda.set_rng_state_all(state)
        assert torch.randn(4, device="cuda").equal(first)

    assert not observe(draw_twice).void_because


@pytest.mark.parametrize(
    ("device", "expected"), [("cpu", "cpu"), ("cuda", "cuda"), (0, "cuda"), (None, "cpu")]
)
def test_a_generator_is_on_the_device_that_was_asked_for(observe, device, expected):
    def draw():
        generator = torch.Generator(device=device).manual_seed(1)
        assert isinstance(generator, torch.Generator)
        drawn.append(torch.randn(4, generator=generator, device=generator.device).device.type)

    drawn = []
    observe(draw)
    assert drawn == [expected]


@pytest.mark.parametrize("saved_from", ["cpu", "cuda"])
@pytest.mark.parametrize("mapped_to", [None, "cpu", "cuda"])
def test_a_file_loads_onto_the_device_that_it_would(observe, saved_from, mapped_to):
    def load():
        file = io.BytesIO()
        torch.save(torch.ones(3, device=saved_from), file)
        file.seek(0)
        loaded = torch.load(file, map_location=mapped_to)
        assert loaded.device.type == (mapped_to or saved_from)
        assert doubled(loaded.cuda()).tolist() == [2, 2, 2]

    assert observe(load).launches == {"double": 1}


def from_safetensors(folder):
    safetensors.torch.save_file({"x": torch.ones(4)}, folder / "weights")
    return safetensors.torch.load_file(folder / "weights", device="cuda")["x"]


def filled_by_address(folder):
    x, ones = torch.empty(4), torch.ones(4)
    ctypes.memmove(x.data_ptr(), ones.data_ptr(), x.nbytes)
    return x.cuda()


def checked_for_alignment(folder):
    x = torch.empty(4, device="cuda")
    assert x.data_ptr() % 16 == 0
    return x


@pytest.mark.parametrize(
    ("made", "is_written"),
    [
        (from_safetensors, True),
        (filled_by_address, True),
        (checked_for_alignment, False),
    ],
)
def test_native_code_may_write_the_hosts_memory(observe, tmp_path, made, is_written):
    observed = observe(lambda: doubled(made(tmp_path)))
    assert faults(observed) == (set() if is_written else {("unwritten read", "x")})


@triton.jit
def zero(out, block: tl.constexpr):
    tl.static_assert(block > 2, "too small")
    tl.store(out + tl.arange(0, block), 0.0)


@pytest.mark.parametrize(
    ("block", "error", "cause"),
    [(2, CompileTimeAssertionFailure, "too small"), (3, triton.CompilationError, "power of 2")],
)
def test_a_launch_that_does_not_compile_raises_the_compilers_error(observe, block, error, cause):
    with pytest.raises(error) as raised:
        observe(lambda: zero[(1,)](torch.empty(4, device="cuda"), block))
    assert why_not_run(raised.value, []) is None
    assert cause in described(raised.value)


@pytest.mark.parametrize("read", ["item", "tolist"])
def test_a_capture_may_not_wait_for_the_device(observe, read):
    def capture():
        x = torch.ones(1, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            getattr(x, read)()

    with pytest.raises(RuntimeError, match="captur"):
        observe(capture)


class Doubling(torch.nn.Module):
    def forward(self, x):
        return torch.ops.traced.double(x)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
@pytest.mark.parametrize("tracer", ["torch.library.opcheck", "torch.export"])
def test_tracing_an_operator_is_a_gap(observe, tracer):
    def trace():
        @torch.library.custom_op("traced::double", mutates_args=())
        def operator(x: torch.Tensor) -> torch.Tensor:
            return doubled(x)

        operator.register_fake(lambda x: torch.empty_like(x))
        arguments = (torch.ones(4, device="cuda"),)
        if tracer == "torch.export":
            torch.export.export(Doubling(), arguments)
        else:
            torch.library.opcheck(operator, arguments)

    with pytest.raises(Exception) as raised:  # noqa: PT011 - it depends on torch's version
        observe(trace)
    assert f"does not support {tracer}" in why_not_run(raised.value, [])
