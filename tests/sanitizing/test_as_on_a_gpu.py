"""What tests commonly do around a launch passes, or is a gap."""

import io

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure

from roofproof.sanitizing.outcomes import described, why_not_run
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


@pytest.mark.parametrize("where", ["cuda", torch.device("cuda", 0)], ids=str)
def test_a_file_loads_onto_the_device(observe, where):
    def load():
        file = io.BytesIO()
        torch.save(torch.ones(3), file)
        file.seek(0)
        assert doubled(torch.load(file, map_location=where)).tolist() == [2, 2, 2]

    assert observe(load).launches == {"double": 1}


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
