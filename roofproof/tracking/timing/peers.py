"""Other ways to do the attention, for a kernel to be timed against.

Whatever a peer needs is made ready beforehand, and only its attention call is timed. The control is
the exception: it gathers and converts the cache within its call, so it is no rival.
"""

import importlib
import importlib.util
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from roofproof.harness.errors import DeclinedError
from roofproof.spec.attention import reference
from roofproof.spec.attention.problem import Problem
from roofproof.spec.attention.step import Step
from roofproof.tracking.history.runs import CONTROL
from roofproof.tracking.timing import dense

# Without these, importing vLLM reports its usage and asks a server for FlashInfer's kernels.
_VLLM_OFFLINE = ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "VLLM_HAS_FLASHINFER_CUBIN")
# As its Triton back end has them.
_VLLM_SEGMENTS = 16
_VLLM_PROGRAMS_FOR_2D = 128
_FA3_MODULES = ("sgl_fa3", "flash_attn_interface", "sgl_kernel.flash_attn")


class PreparedPeer(NamedTuple):
    attend: Callable[[], Tensor]  # this alone is timed
    as_output: Callable[[Tensor], Tensor] = lambda output: output  # to [tokens, heads, size]


Peer = Callable[[Problem], PreparedPeer]


def peers(device: str) -> dict[str, Peer]:
    everywhere: dict[str, Peer] = {CONTROL: control, "sdpa": dense_sdpa}
    on_a_gpu = {"flex": compiled_flex, "flashinfer": flashinfer, "fa3": fa3, "vllm": vllm}
    return everywhere if device == "cpu" else everywhere | on_a_gpu


def control(problem: Problem) -> PreparedPeer:
    _require_plain(problem)
    return PreparedPeer(lambda: _gather_and_attend(problem))


def gather_and_sdpa(step: Step, queries: Tensor) -> Callable[[], Tensor]:
    """The control, for a step whose new tokens are stored. Nothing in it reads the GPU."""
    problem = reference.problem_of(step, queries)._replace(kv_lens=step["cache_seqlens"])
    return lambda: _gather_and_attend(problem).view_as(queries)


def _gather_and_attend(problem: Problem) -> Tensor:
    batch = dense.gathered(problem, dense.capacity(problem))
    return dense.by_token(batch.sdpa(batch.mask()), problem)


def dense_sdpa(problem: Problem) -> PreparedPeer:
    """On dense 16-bit keys and values. A mask would rule out torch's split-KV flash kernel, so
    there is one only if it hides something."""
    _require_plain(problem)
    batch = dense.gathered(problem, int(problem.kv_lens.max()))
    seen = batch.mask()
    bias = None if seen.all() else batch.q.new_zeros(seen.shape).masked_fill(~seen, -torch.inf)
    return PreparedPeer(lambda: batch.sdpa(bias), lambda output: dense.by_token(output, problem))


def flex(
    problem: Problem, compiled: Callable[[Any], Any] = lambda function: function
) -> PreparedPeer:
    from torch.nn.attention.flex_attention import flex_attention

    _require_plain(problem)
    q, k, v, block_mask = dense.in_blocks(problem)
    attention = compiled(flex_attention)
    return PreparedPeer(
        lambda: attention(q, k, v, block_mask=block_mask, scale=problem.sm_scale),
        lambda output: dense.by_token(output, problem),
    )


def compiled_flex(problem: Problem) -> PreparedPeer:
    torch.compiler.reset()  # or the ninth shape would pass the limit on recompiles
    return flex(problem, lambda function: torch.compile(function, dynamic=False, fullgraph=True))


def flashinfer(problem: Problem) -> PreparedPeer:
    library = importlib.import_module("flashinfer")
    q, k, v, table, lengths, starts = problem[:6]
    _require_plain(problem, ragged=True)
    _, page_size, kv_heads, head_dim = k.shape
    pages = -(-lengths // page_size)
    workspace = torch.zeros(2**28, dtype=torch.uint8, device=q.device)
    wrapper = library.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD")
    wrapper.plan(
        starts,
        torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int(),
        table[torch.arange(table.shape[1], device=q.device) < pages[:, None]],
        (lengths - 1) % page_size + 1,
        q.shape[1],
        kv_heads,
        head_dim,
        page_size,
        causal=True,
        sm_scale=problem.sm_scale,
        window_left=problem.window - 1,
        q_data_type=q.dtype,
        kv_data_type=k.dtype,
    )
    scales = {name: float(scale) for name, scale in _scales(problem, "scale").items()}
    return PreparedPeer(lambda: wrapper.run(q, (k, v), **scales))


def fa3(problem: Problem) -> PreparedPeer:
    found = (name for name in _FA3_MODULES if importlib.util.find_spec(name.partition(".")[0]))
    library = importlib.import_module(next(found, _FA3_MODULES[0]))
    _require_plain(problem)
    q, k, v, table, lengths, _ = problem[:6]
    rounded = q.to(k.dtype).unflatten(0, (len(table), -1))
    options = {
        **_scales(problem, "descale", len(table), k.shape[2]),
        "page_table": table,
        "cache_seqlens": lengths,
        "softmax_scale": problem.sm_scale,
        "causal": True,
        "window_size": (problem.window - 1, 0 if problem.window else -1),
        "num_splits": 0,  # its own choice
    }
    return PreparedPeer(
        lambda: library.flash_attn_with_kvcache(rounded, k, v, **options),
        lambda output: output.flatten(0, 1),
    )


def vllm(problem: Problem) -> PreparedPeer:
    """Its Triton kernel, called as its back end calls it."""
    os.environ.update(dict.fromkeys(_VLLM_OFFLINE, "1"))
    library = importlib.import_module("vllm.v1.attention.ops.triton_unified_attention")
    q, k, v, table, lengths, starts = problem[:6]
    out = torch.empty_like(q)
    scratch = (*q.shape[:2], _VLLM_SEGMENTS)
    padded = 1 << (q.shape[2] - 1).bit_length()  # the head's size, up to a power of two
    options = {
        "cu_seqlens_q": starts,
        "max_seqlen_q": int(starts.diff().max()),
        "seqused_k": lengths,
        "max_seqlen_k": int(lengths.max()),
        "block_table": table,
        "q_descale": None,
        "k_descale": problem.k_scale,
        "v_descale": problem.v_scale,
        "softcap": problem.softcap,
        "alibi_slopes": problem.alibi_slopes,
        "sinks": problem.sinks,
        "kv_quant_mode": 0 if problem.k_scale is None else 1,
        "softmax_scale": problem.sm_scale,
        "causal": True,
        "window_size": (problem.window - 1, 0 if problem.window else -1),
        "seq_threshold_3D": _VLLM_PROGRAMS_FOR_2D // k.shape[2],
        "num_par_softmax_segments": _VLLM_SEGMENTS,
        "softmax_segm_output": q.new_empty((*scratch, padded), dtype=torch.float32),
        "softmax_segm_max": q.new_empty(scratch, dtype=torch.float32),
        "softmax_segm_expsum": q.new_empty(scratch, dtype=torch.float32),
    }
    return PreparedPeer(
        lambda: library.unified_attention(q=q, k=k, v=v, out=out, **options), lambda _: out
    )


def _scales(problem: Problem, suffix: str, *sizes: int) -> dict[str, Tensor]:
    both = {"k": problem.k_scale, "v": problem.v_scale}
    return {f"{x}_{suffix}": scale.expand(sizes) for x, scale in both.items() if scale is not None}


def _require_plain(problem: Problem, *, ragged: bool = False) -> None:
    if problem.softcap or problem.alibi_slopes is not None or problem.sinks is not None:
        raise DeclinedError("it is not set up for a soft cap, ALiBi or sinks")
    if not ragged and len(problem.cu_seqlens_q.diff().unique()) > 1:
        raise DeclinedError("it is not set up for requests with different q_len")
