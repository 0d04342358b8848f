"""Zeroed counters for the splits of a one-launch step to arrive at, with no launch to zero them.

A step leaves its counters at zero, so the next can use them again, provided that the two cannot
overlap. So each stream has its own. So does each step captured in a CUDA graph, since a graph may
be replayed on any stream.
"""

import threading

import torch

_SPARE = 2**20  # set aside for graphs: some thousands of captured steps
_ALIGNMENT = 4  # Triton compiles anew for a pointer that is not a multiple of 16 bytes
_lock = threading.Lock()
_spare: dict[torch.device, torch.Tensor] = {}
_of_streams: dict[tuple[torch.device, int], torch.Tensor] = {}


def zeroed_counters(like: torch.Tensor, count: int) -> torch.Tensor:
    device, count = like.device, -(-count // _ALIGNMENT) * _ALIGNMENT
    with _lock:
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            spare = _spare.get(device)
            if spare is None or len(spare) < count:
                return like.new_zeros(count, dtype=torch.int32)  # the graph gains a launch
            _spare[device] = spare[count:]
            return spare[:count]
        key = device, torch.cuda.current_stream(device).cuda_stream if like.is_cuda else 0
        if like.is_cuda and device not in _spare:
            _spare[device] = _zeros(_SPARE, device)
        if key not in _of_streams or len(_of_streams[key]) < count:
            _of_streams[key] = _zeros(count, device)
        return _of_streams[key]


def forget_counters() -> None:
    """For a step that the interpreter left half done."""
    with _lock:
        _of_streams.clear()


def _zeros(count: int, device: torch.device) -> torch.Tensor:
    """A copy from the host has ended when it returns, so every stream sees the zeros."""
    return torch.zeros(count, dtype=torch.int32, device="cpu").to(device)
