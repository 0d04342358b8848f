"""What `cost` and `bench` take from a kernel's contract."""

from typing import NamedTuple

import pytest
import torch

from roofproof.contracts.attention import AttentionSubject
from roofproof.contracts.fused_step import KernelSubject, PagedKernelSubject
from roofproof.contracts.kernel import Inputs, KernelContract
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.errors import ViolationError
from roofproof.spec.attention.floor import Work
from roofproof.spec.attention.supports import supports
from roofproof.spec.kinds import KERNEL_KINDS
from roofproof.tracking.timing.benchmark import measure
from roofproof.tracking.timing.kernels import KernelBenchmark
from roofproof.tracking.timing.machine import ceilings
from roofproof.tracking.timing.timer import TimedCall

PLAIN = NamedShape("plain", contexts=(40,), q_lens=(1,))
EVERY_FIELD = NamedShape(
    "every field",
    contexts=(300, 7),
    q_lens=(2, 2),
    num_q_heads=12,
    num_kv_heads=3,
    head_dim=64,
    page_size=32,
    window=100,
    rope_theta=5e5,
    value_dim=48,
    cache="fp16",
    layout="contiguous",
    softcap=30.0,
    alibi=True,
    sinks=False,
    room=999,
)


def attention(**declared):
    return AttentionSubject("any", supports(**declared)(lambda *_, **__: None))


@pytest.mark.parametrize(
    ("kernel", "shape", "saved"),
    [
        (KernelSubject("any"), PLAIN, "bacf9a54770e"),
        (KernelSubject("any"), EVERY_FIELD, "6b127e396fde"),
        (PagedKernelSubject("any"), PLAIN, "e81f6b01dd2e"),
        (PagedKernelSubject("any"), EVERY_FIELD, "b5abb0cb301f"),
        (attention(), PLAIN, "b4379ca0ec72"),
        (attention(), EVERY_FIELD, "a4a62d31db7c"),
        (attention(head_dims=[(576, 512)], features=["latent"]), PLAIN, "03cd042c11d2"),
    ],
)
def test_a_fingerprint_is_the_one_in_users_baselines(kernel, shape, saved):
    """These are what release 0.1.0 saved. If one changes, no saved count or time matches."""
    assert kernel.fingerprint(shape) == saved


def test_every_kind_of_kernel_has_a_contract_with_its_own_fingerprints():
    contracts = [kind.contract_class() for kind in KERNEL_KINDS.values()]
    assert all(issubclass(each, KernelContract) for each in contracts)
    assert len({each.fingerprint_name for each in contracts}) == len(contracts)


class Length(NamedTuple):
    name: str
    length: int


class Vector(Inputs):
    def __init__(self, length):
        self.x = torch.randn(length)

    def work(self):
        return Work(bytes=2 * self.x.nbytes, flops=len(self.x))

    def refresh(self):
        self.x.normal_()


class Doubling(KernelContract):
    """A kind of kernel that has nothing to do with attention."""

    fingerprint_name = "Doubling"

    @classmethod
    def shapes_to_time(cls, device):
        return [Length("short", 100)]

    @classmethod
    def shapes_to_count(cls):
        return cls.shapes_to_time("cpu")

    @classmethod
    def read_shape(cls, name, keys):
        return Length(name, keys["length"])

    def fingerprint_sizes(self, shape):
        return [shape.length]

    def make_inputs(self, shape):
        return Vector(shape.length)

    def call_on(self, inputs):
        return self.target(inputs.x)

    def judge_output(self, inputs, output):
        if not output.equal(inputs.x + inputs.x):
            raise ViolationError("it is not doubled")


def test_a_new_kind_of_kernel_is_timed_through_its_contract_alone(tmp_path):
    (tmp_path / "shapes.toml").write_text("[mine]\nlength = 300")
    (shape,) = Doubling.read_shapes(tmp_path / "shapes.toml")
    kernel = Doubling("double", lambda x: 2 * x)
    entry = measure(KernelBenchmark(kernel, shape))
    assert (entry["param"], entry["extra_info"]["peers"]) == ("mine", {})
    assert entry["extra_info"]["fingerprint"] == kernel.fingerprint(shape)
    assert entry["stats"]["median"] > entry["extra_info"]["floor_seconds"] > 0
    with pytest.raises(ViolationError, match="not doubled"):
        KernelBenchmark(Doubling("triple", lambda x: 3 * x), shape)


def test_a_time_below_the_floor_is_an_error(monkeypatch):
    ceilings("cpu")  # while the clock still works
    monkeypatch.setattr(TimedCall, "seconds", lambda _: 1e-12)
    with pytest.raises(ViolationError, match="below the floor"):
        KernelBenchmark(Doubling("double", lambda x: 2 * x), Length("mine", 300))
