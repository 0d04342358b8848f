"""Lets transformers run on tensors that have no values. It is imported when first needed."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from roofproof.compat.patch import applied, patch


class MetaMask(NamedTuple):
    tensor: torch.Tensor
    allows: Callable[..., torch.Tensor]  # (batch, head, query, key) -> whether it is attended


_made_masks: list[MetaMask] = []


@contextlib.contextmanager
def noting_masks() -> Iterator[list[MetaMask]]:
    """The list gains each mask that a prefill on the meta device makes, with its rule."""
    with applied(masks_keep_their_rules, chunks_need_no_padding):
        _made_masks.clear()
        yield _made_masks


def _masking() -> Any:
    from transformers import masking_utils

    return masking_utils


def _masks_lose_their_rules() -> bool:
    make, before = _masking().ALL_MASK_ATTENTION_FUNCTIONS["eager"], len(_made_masks)
    rule = _masking().causal_mask_function
    make(batch_size=1, q_length=2, kv_length=2, mask_function=rule, device="meta")
    return len(_made_masks) == before


@patch("transformers", probe=_masks_lose_their_rules)
def masks_keep_their_rules() -> Iterator[Any]:
    """A mask on the meta device has no values, so it does not show which pairs are attended."""

    def make(kv_length: int, mask_function: Callable[..., torch.Tensor], **_: Any) -> torch.Tensor:
        mask = torch.empty(1, 1, kv_length, kv_length, dtype=torch.bfloat16, device="meta")
        _made_masks.append(MetaMask(mask, mask_function))
        return mask

    yield mock.patch.dict(_masking().ALL_MASK_ATTENTION_FUNCTIONS._global_mapping, eager=make)


def _chunks_read_the_padding() -> bool:
    allows = _masking().chunked_overlay(4, torch.zeros(1, dtype=torch.long, device="meta"))
    return bool(allows(*torch.tensor([0, 0, 1, 1])).is_meta)


@patch("transformers", probe=_chunks_read_the_padding)
def chunks_need_no_padding() -> Iterator[Any]:
    """The rule for chunked attention holds the padding as a meta tensor, so it cannot be run."""
    usual = _masking().chunked_overlay
    yield mock.patch.object(
        _masking(), "chunked_overlay", lambda size, _: usual(size, torch.tensor([0]))
    )


def _takes_fake_positions_for_packed() -> bool:
    with FakeTensorMode():
        return _masking().find_packed_sequence_indices(torch.arange(4)[None]) is not None


@patch("transformers", probe=_takes_fake_positions_for_packed)
def sequences_are_not_packed() -> Iterator[Any]:
    """Unable to read fake positions, it assumes packed sequences and builds a square mask."""
    yield mock.patch.object(_masking(), "find_packed_sequence_indices", return_value=None)


def _logger() -> logging.Logger:
    import transformers  # its import sets the level

    return logging.getLogger(transformers.__name__)


@patch("transformers", probe=lambda: _logger().isEnabledFor(logging.WARNING))
def no_warnings_about_drawn_configs() -> Iterator[Any]:
    """It warns about the token ids and sizes of most drawn configs, which would bury the report."""
    with contextlib.ExitStack() as undo:
        undo.callback(_logger().setLevel, _logger().level)
        _logger().setLevel(logging.ERROR)
        yield undo.pop_all()


def _config_class() -> Any:
    from transformers import PreTrainedConfig

    return PreTrainedConfig


@patch("transformers", probe=lambda: "{" in repr(_config_class()()))
def configs_are_not_printed() -> Iterator[Any]:
    """Loading a config formats it for a log line that nobody sees, which is half the time."""
    yield mock.patch.object(_config_class(), "__repr__", object.__repr__)
