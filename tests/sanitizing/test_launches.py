"""A session finds each kind of fault wherever the launch is, and passes each sound twin."""

import gc
import threading
import weakref

import pytest
import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint

from tests.sanitizing.conftest import faults

each_twin = pytest.mark.parametrize("is_sound", [True, False], ids=["sound", "faulty"])


@triton.jit
def double(x, out, n, masked: tl.constexpr, block: tl.constexpr = 16):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=(at < n) | (not masked))


def doubled(x, is_sound=True):
    assert x.is_cuda
    out = torch.empty(x.shape, device=x.device)
    double[(triton.cdiv(x.numel(), 16),)](x.contiguous(), out, x.numel(), is_sound)
    return out


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x, is_sound):
        context.is_sound = is_sound
        return doubled(x)

    @staticmethod
    def backward(context, gradient):
        return doubled(gradient, context.is_sound), None


def in_a_backward_pass(is_sound):
    x = torch.ones(20, device="cuda", requires_grad=True)
    Doubling.apply(x, is_sound).sum().backward()
    assert x.grad.tolist() == [2] * 20


def in_a_checkpoint(is_sound):
    x = torch.ones(20, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: Doubling.apply(x, is_sound).sin(), x, use_reentrant=False)
    torch.autograd.grad(y.sum(), x)


def in_a_custom_operators_backward_pass(is_sound):
    @torch.library.custom_op(f"sanitized::double_{is_sound}", mutates_args=(), device_types="cuda")
    def operator(x: torch.Tensor) -> torch.Tensor:
        return doubled(x)

    operator.register_autograd(lambda _, gradient: doubled(gradient, is_sound))
    x = torch.ones(20, device="cuda", requires_grad=True)
    operator(x).sum().backward()
    assert x.grad.tolist() == [2] * 20


def in_a_thread(is_sound):
    thread = threading.Thread(target=lambda: doubled(torch.ones(20, device="cuda"), is_sound))
    thread.start()
    thread.join()


def in_inference_mode(is_sound):
    with torch.inference_mode():
        doubled(torch.ones(4, 5, device="cuda").T, is_sound)


@each_twin
@pytest.mark.parametrize(
    "launch",
    [
        in_a_backward_pass,
        in_a_checkpoint,
        in_a_custom_operators_backward_pass,
        in_a_thread,
        in_inference_mode,
    ],
)
def test_a_missing_mask_is_found(observe, launch, is_sound):
    observed = observe(launch, is_sound)
    assert observed.launches["double"]
    assert faults(observed) == (set() if is_sound else {("wild write", "out")})


@triton.jit
def overlapping(out, step, scale):
    at = tl.program_id(0) * step + tl.arange(0, 8)
    tl.store(out + at, at + scale * tl.program_id(0))


@pytest.mark.parametrize(
    ("step", "scale", "kind"), [(8, 1, None), (4, 0, "equal stores"), (4, 1, "conflicting stores")]
)
def test_stores_that_overlap_are_told_apart_by_their_bits(observe, step, scale, kind):
    observed = observe(lambda: overlapping[(2,)](torch.zeros(16, device="cuda"), step, scale))
    assert faults(observed) == ({(kind, "out")} if kind else set())


@triton.jit
def add_tiles(out, rows):
    tiles = tl.make_tensor_descriptor(out, [rows, 16], [16, 1], [8, 16])
    tiles.atomic_add([0, 0], tl.full([8, 16], 2, out.dtype.element_ty))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize("rows", [5, 6])
def test_a_descriptors_atomics_add_and_are_checked(observe, dtype, rows):
    def launch():
        out = torch.ones(5, 16, device="cuda", dtype=dtype)
        add_tiles[(3,)](out, rows)
        assert out.unique().tolist() == [7]

    assert faults(observe(launch)) == (set() if rows == 5 else {("wild write", "out")})


@triton.autotune([triton.Config({"block": each}) for each in (8, 32, 16)], key=[])
@triton.jit
def increment(x, n, unmasked_at: tl.constexpr, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    mask = (at < n) | (block == unmasked_at)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=mask)


@pytest.mark.parametrize(
    ("unmasked_at", "configs"), [(0, []), (8, ["block=8"]), (16, ["block=16"]), (32, [None])]
)
def test_every_autotune_config_is_checked_and_only_one_writes(observe, unmasked_at, configs):
    def launch():
        x = torch.zeros(35, device="cuda")
        increment[lambda meta: (triton.cdiv(35, meta["block"]),)](x, 35, unmasked_at)
        assert x.tolist() == [1] * 35

    found = observe(launch).findings.values()
    assert [each.autotune_config for each in found if each.kind == "wild write"] == configs


@triton.autotune([triton.Config({"block": each}) for each in (8, 16)], key=[])
@triton.jit
def take_slots(next_slot, out, block: tl.constexpr):
    tl.store(out + tl.atomic_add(next_slot, 1), block)


def test_a_rehearsal_does_not_judge_what_an_atomic_would_have_given(observe):
    def launch():
        next_slot = torch.full([1], 7, device="cuda", dtype=torch.int32)
        take_slots[(1,)](next_slot, torch.zeros(8, device="cuda"))

    assert not faults(observe(launch))


@triton.jit
def take_every_ticket(counter, tickets):
    ticket = tl.atomic_add(counter, 1)
    while ticket < tickets:
        ticket = tl.atomic_add(counter, 1)


def test_a_program_that_takes_many_tickets_is_not_waiting(observe):
    def launch():
        counter = torch.zeros(1, device="cuda", dtype=torch.int32)
        take_every_ticket[(1,)](counter, 2100)
        assert counter.item() == 2101

    assert not observe(launch).void_because


def test_a_launch_keeps_no_tensor_alive(observe):
    def launch():
        x = torch.ones(20, device="cuda")
        storages = [weakref.ref(each.untyped_storage()) for each in (x, doubled(x))]
        del x
        assert [each() for each in storages] == [None, None]

    gc.disable()
    try:
        observe(launch)
    finally:
        gc.enable()


def test_memory_does_not_grow_with_the_launches(observe):
    def launch_many():
        held = []
        for _ in range(2):
            for _ in range(100):
                doubled(torch.ones(20, device="cuda"), is_sound=False)
            gc.collect()
            held.append(len(gc.get_objects()))
        assert held[1] - held[0] < 50

    assert observe(launch_many).launches["double"] == 200


def test_torch_adds_16_bit_floats_in_fp32(observe):
    def compare():
        x = torch.randn(64, 4096, generator=torch.Generator().manual_seed(0)).bfloat16().cuda()
        assert x.log_softmax(1).equal(x.float().log_softmax(1).bfloat16())
        assert torch.mm(x, x.T, out_dtype=torch.float32).equal(x.float() @ x.float().T)

    assert not observe(compare).void_because
