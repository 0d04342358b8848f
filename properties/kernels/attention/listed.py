"""The examples that follow from a kernel's declaration, and from the shapes that the user gave."""

from collections.abc import Iterable, Iterator

from roofproof.contracts.attention import AttentionSubject, workload_of
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.settings import Example
from roofproof.properties.strategies.published import (
    declared_caches,
    long_blocks,
    long_decodes,
    long_plain_decode,
    widest_workloads,
    with_scales,
)
from roofproof.properties.strategies.ragged import Workload
from roofproof.spec.attention.problem import STRIDED

_SHORT_CONTEXTS = (150, 37, 0)
_SHORT_Q_LENS = (1, 5, 20)  # of a model's requests, if the kernel takes them


def given_in_full(attention: AttentionSubject) -> list[Example]:
    return [
        {
            "shape": shape.name,
            "model": model,
            "workload": workload_of(attention.resolved(shape))._asdict(),
        }
        for model, shape in attention.given_shapes()
    ]


def given_in_miniature(attention: AttentionSubject) -> list[Example]:
    """Their heads, pages and features, on a few short requests. A shape that the kernel does not
    declare is left to the law that takes it in full, which reports the gap."""
    workloads: list[Workload] = []
    for model, given in attention.given_shapes():
        q_lens = tuple(min(each, max(_SHORT_Q_LENS)) for each in given.q_lens[:3])
        if model:
            q_lens = tuple(min(n, attention.supports.max_q_len or n) for n in _SHORT_Q_LENS)
        short = given._replace(contexts=_SHORT_CONTEXTS[: len(q_lens)], q_lens=q_lens)
        workloads += _in_each_declared_cache(attention, short)
    return _examples(each for each in workloads if each.is_covered_by(attention.supports))


def long_and_given(attention: AttentionSubject) -> list[Example]:
    long = long_plain_decode(attention.supports, attention.settings.seed)
    return given_in_miniature(attention) + _examples([long])


def widest_long_and_given(attention: AttentionSubject) -> list[Example]:
    widest = widest_workloads(attention.supports, attention.settings.seed)
    return _examples(widest) + long_and_given(attention)


def largest_and_given(attention: AttentionSubject) -> list[Example]:
    declared = attention.supports, attention.settings.seed
    largest = [*widest_workloads(*declared), *long_decodes(*declared)]
    return given_in_miniature(attention) + _examples(largest)


def blocks_in_long_contexts(attention: AttentionSubject) -> list[Example]:
    return _examples(long_blocks(attention.supports, attention.settings.seed))


def layouts_of_equal_heads(attention: AttentionSubject) -> list[Example]:
    """A kernel may take one cache's strides for both only where the two have the same shape."""
    caches = declared_caches(attention.supports, attention.settings.seed)
    equal = [w for w in caches if w.key_size == w.value_size and w.layout != "latent"]
    return [
        {"workload": w._replace(q_lens=[1], lengths=[41], kv_heads=2)._asdict(), "layout": layout}
        for w in equal[:1]
        for layout in STRIDED
    ]


def _in_each_declared_cache(attention: AttentionSubject, shape: NamedShape) -> Iterator[Workload]:
    """Each format and page size that the shape leaves open is met once."""
    caches = [shape.cache] if shape.cache else attention.supports.cache
    page_sizes = [shape.page_size] if shape.page_size else attention.supports.page_sizes
    for number in range(max(len(caches), len(page_sizes))):
        cache, page_size = caches[number % len(caches)], page_sizes[number % len(page_sizes)]
        workload = workload_of(attention.resolved(shape._replace(cache=cache, page_size=page_size)))
        yield with_scales(workload)._replace(seed=attention.settings.seed % 1000)


def _examples(workloads: Iterable[Workload]) -> list[Example]:
    return [{"workload": each._asdict()} for each in workloads]
