"""Faults planted in plain attention under the engines' contract, and sound variants of it."""

import functools

from roofproof.contracts.shapes import GivenShape, NamedShape
from tests.faults import Fault, edited
from tests.faults.kernels import CENSUS, EXTREME, POISON, STATE

BOUND, NEEDLE = "paged_attention_is_within_the_bound", "needle_returns_its_value"
PADDING, STRIDES = "padding_is_harmless", "strides_change_nothing"
MASKED, INVARIANCE = "masked_keys_take_no_weight", "batch_invariance_holds"
GIVEN = "given_shapes_are_within_the_bound"
OWN_SHAPES = (GivenShape(None, NamedShape("chat", (2500,) * 6, (1,) * 6, 20, 5, head_dim=80)),)


def plain(*edits):
    return edited("plain_attention.py", *edits).attend


def sound(*edits):
    return functools.partial(plain, *edits)


def fault(law, *edits):
    return Fault("attention", law, sound(*edits))


QUERY, ENTRIES, WEIGHTS = "    return q\n", "    return entries\n", "    return weights\n"
ROUNDS, GATHER = '"rounds": {}', "return cache[pages[position // page_size].long(), "
POSITIONS = "torch.arange(start, min(start + SPLIT, length))"
CAP, WINDOW = "cap * torch.tanh(scores / cap)", "position > own - window"
BIAS, SINK = (
    "slopes[:, None, None] * (own - position)",
    "torch.logaddexp(lse, sinks[:, None, None])",
)
KV_HEAD, ACCUMULATE = "torch.arange(heads) // (heads // kv_heads)", "acc * decay + added,"
START, LOOP = "    out = torch.zeros(*q", "range(first, length, SPLIT)"
TO_FP8 = "    return q.to(torch.float8_e4m3fn).float()\n"

SOUND_ATTENTION = {
    "attention in fp32": sound(),
    "attention with every part at 16 bits": sound(
        ENTRIES,
        "    return entries.to(dtype).float()\n",
        WEIGHTS,
        "    return weights.to(dtype).float()\n",
        'q, k[:, kv_head]) * o["sm_scale"]',
        '(q * o["sm_scale"]).to(dtype).float(), k[:, kv_head])',
        "        if cap:",
        "        scores = scores.to(dtype).float()\n        if cap:",
    ),
    "attention with FP8 queries": sound(QUERY, TO_FP8, ROUNDS, '"rounds": {"q": "e4m3"}'),
    "attention with queries in the cache's format, and FP8 weights": sound(
        QUERY,
        "    return (q * 1.3).to(cache.dtype).float() / 1.3\n",
        WEIGHTS,
        "    return (weights * 448).to(torch.float8_e4m3fn).float() / 448\n",
        ROUNDS,
        '"rounds": {"q": "cache", "p": "e4m3"}',
    ),
    "attention that needs zeros in unused rows": sound(
        POSITIONS,
        "torch.arange(start, min(start + SPLIT, len(pages) * k_cache.shape[1]))",
        ROUNDS,
        '"unused_rows": "zero"',
    ),
}

_FAULTS = {
    # Which tokens are attended.
    "window one key short": fault(CENSUS, WINDOW, "position > own - window + 1"),
    "one window start for a whole chunk": fault(CENSUS, WINDOW, "position > own[0] - window"),
    "causal mask aligned to the top left": fault(
        CENSUS, "seen = position <= own", "seen = position <= own - own[0] * (len(q) > 8)"
    ),
    "queries past 256 see the future": fault(
        CENSUS, "seen = position <= own", "seen = position <= own + (own - own[0] >= 256)"
    ),
    "last full tile dropped": fault(
        CENSUS, LOOP, "range(first, length - SPLIT * (length % SPLIT == 0), SPLIT)"
    ),
    "length held in 16 bits": fault(CENSUS, LOOP, f"{LOOP}[-256:]"),
    "a workspace holds 131,072 keys": fault(CENSUS, LOOP, f"{LOOP}[:512]"),
    "splits past 65,536 keys are not rescaled": fault(
        CENSUS, "(top - new_top).exp()", "(top - new_top).exp() ** (length < 2**16)"
    ),
    "heads past 64 of a group repeat the first": fault(
        BOUND, "q, k[:, kv_head])", "q[:, torch.arange(heads) % (64 * kv_heads)], k[:, kv_head])"
    ),
    "a group of 128 needs pages of over one token": fault(
        BOUND,
        "    return out.transpose",
        "    out[96:] *= k_cache.shape[1] > 1 or kv_heads > 1\n    return out.transpose",
    ),
    "with an 8-bit cache, a group above 16 reads the next KV head": fault(
        BOUND,
        KV_HEAD,
        "(torch.arange(heads) // min(16 if k_cache.itemsize == 1 else heads, heads // kv_heads))"
        ".clamp(max=kv_heads - 1)",
    ),
    "a sink is counted in every 8,192 keys": fault(
        BOUND, SINK, SINK[:-1] + " + torch.tensor(1 + length // 8192).log())"
    ),
    "ALiBi's distance is held in 16 bits": fault(BOUND, BIAS, f"{BIAS}.short()"),
    "drafts see each other in a long context": fault(
        MASKED, "seen = position <= own", "seen = position <= own + 9 * (length > 2**14)"
    ),
    "KV heads past 64 wrap": fault(BOUND, KV_HEAD, f"{KV_HEAD} % 64"),
    "queries past 1,024 see the future": fault(
        MASKED, "seen = position <= own", "seen = position <= own + 9 * (own - own[0] >= 1024)"
    ),
    "a window's start is held in 17 bits": fault(
        BOUND, "range(first, length,", "range(first + 99 * (first > 2**16), length,"
    ),
    "one request of the user's own shape is wrong": Fault(
        "attention",
        GIVEN,
        sound("return out, lse", "return out * (1 + (q.shape[:2] == (6, 20))), lse"),
        shapes=OWN_SHAPES,
    ),
    "requests past 256 take another's pages": fault(
        BOUND, "page_table[request]", "page_table[request % 256]"
    ),
    "group above 32 reads the next KV head": fault(
        BOUND,
        KV_HEAD,
        "(torch.arange(heads) // min(32, heads // kv_heads)).clamp(max=kv_heads - 1)",
    ),
    "heads interleaved among KV heads": fault(BOUND, KV_HEAD, "torch.arange(heads) % kv_heads"),
    "a chunk's positions restart": fault(
        "a_prefill_in_chunks_equals_it_whole", BIAS, "slopes[:, None, None] * (own[0] - position)"
    ),
    # Features, and how they combine.
    "soft cap after ALiBi": fault(
        BOUND,
        f"            scores = {CAP}",
        "            pass",
        "        seen = position <= own",
        f"        scores = {CAP} if cap else scores\n        seen = position <= own",
    ),
    "soft cap after the mask": fault(CENSUS, "~seen, -torch.inf", "~seen, -(cap or torch.inf)"),
    "soft cap overflows": fault(NEEDLE, CAP, "cap * (scores / cap).sinh() / (scores / cap).cosh()"),
    "soft cap lost with an FP8 cache": fault(BOUND, "if cap:", 'if cap and "k_scale" not in o:'),
    "slopes indexed by KV head": fault(BOUND, "slopes[:, None", "slopes[kv_head][:, None"),
    "sink scaled like a score": fault(BOUND, "sinks[:, None", '(sinks * o["sm_scale"])[:, None'),
    "sink counted in every split": fault(
        BOUND, SINK, f"torch.logaddexp(lse, sinks[:, None, None] + torch.tensor(len({LOOP})).log())"
    ),
    "sink dropped under a window": fault(
        BOUND, "sinks is not None", "sinks is not None and not window"
    ),
    "a large sink overflows": fault(
        EXTREME, SINK, "top + (total + (sinks[:, None, None] - top).exp()).log()"
    ),
    "lse in base 2": fault("halves_merge_by_their_lse", "lse[..., 0].T", "lse[..., 0].T * 1.4427"),
    "lse without the sink": fault(BOUND, "lse[..., 0].T", "(top + total.log())[..., 0].T"),
    "sm_scale taken from the value size": fault(
        BOUND, 'o["sm_scale"]', 'o["sm_scale"] * (k.shape[-1] / v.shape[-1]) ** 0.5'
    ),
    "sm_scale 3% high": fault(BOUND, 'o["sm_scale"]', 'o["sm_scale"] * 1.03'),
    "latent keys lose their last columns": fault(
        BOUND,
        "        scores = torch.einsum",
        "        k[..., v.shape[-1] :] *= k_cache.data_ptr() != v_cache.data_ptr()\n"
        "        scores = torch.einsum",
    ),
    "scales swapped": fault(BOUND, 'o.get("v_scale", 1)', 'o.get("k_scale", 1)'),
    "E5M2 read as E4M3": fault(
        BOUND,
        GATHER,
        "cache = cache.view(torch.float8_e4m3fn) if cache.itemsize == 1 else cache\n    " + GATHER,
    ),
    # Rounding.
    "FP8 queries, undeclared": fault(BOUND, QUERY, TO_FP8),
    "fp16 taken through bf16": fault(BOUND, ENTRIES, "    return entries.bfloat16().float()\n"),
    "bf16 accumulators": fault(
        EXTREME,
        "SPLIT = 256",
        "SPLIT = 16",
        ACCUMULATE,
        "(acc * decay + added).bfloat16().float(),",
    ),
    "bf16 accumulators, with tiles of 256": fault(
        "small_values_add_up_beside_a_large_one",
        ACCUMULATE,
        "(acc * decay + added).bfloat16().float(),",
    ),
    "fp16 accumulators overflow": fault(
        EXTREME, ACCUMULATE, "(acc * decay + added).half().float(),"
    ),
    "scores held in fp16": fault(
        "scores_keep_the_range_of_bf16",
        "        if cap:",
        "        scores = scores.half().float()\n        if cap:",
    ),
    "FP8 values saturate": fault(
        EXTREME,
        "v[:, kv_head])",
        "v[:, kv_head].clamp(-448, 448))",
        ROUNDS,
        '"rounds": {"v": "e4m3"}',
    ),
    "FP8 weights underflow": fault(
        "faint_tokens_still_count",
        WEIGHTS,
        "    return weights.to(torch.float8_e4m3fn).float()\n",
        ROUNDS,
        '"rounds": {"p": "e4m3"}',
    ),
    "maximum starts at zero": fault("low_scores_still_attend", "-1e30)", "0.0)"),
    "a row whose first tile is all masked gets a maximum of 0": fault(
        "low_scores_still_attend",
        "range(first, length,",
        "range(first // SPLIT * SPLIT, length,",
        "        weights, decay =",
        "        new_top = new_top.where(new_top > -1e30, 0.0)\n        weights, decay =",
    ),
    "the maximum is taken before the causal mask": fault(
        MASKED,
        "        seen = position <= own",
        "        unmasked = scores\n        seen = position <= own",
        "scores.amax(",
        "unmasked.amax(",
    ),
    "keys behind the window are only lowered by 100": fault(
        MASKED,
        "range(first, length,",
        "range(first // SPLIT * SPLIT, length,",
        f"seen = seen & ({WINDOW})",
        f"scores = scores - 100 * ~({WINDOW})",
    ),
    "softmax without its maximum": fault(
        NEEDLE, "torch.maximum(top, scores.amax(-1, keepdim=True))", "torch.zeros_like(top)"
    ),
    # Memory.
    "0 × NaN from the last page": fault(
        POISON,
        POSITIONS,
        "torch.arange(start, min(start + SPLIT, length + -length % k_cache.shape[1]))",
    ),
    "0 × NaN from behind the window": fault(
        "poison_behind_the_window_changes_nothing", LOOP, "range(first // 16 * 16, length, SPLIT)"
    ),
    "pages taken to be consecutive": fault(
        "paging_changes_nothing",
        "pages[position // page_size].long()",
        "(pages[0] + position // page_size) % len(cache)",
    ),
    "page offset wraps in uint32": fault(
        "paging_reaches_past_int32",
        "pages[position // page_size].long()",
        "pages[position // page_size].long() * cache.stride(0) % 2**32 // cache.stride(0)",
    ),
    "pages taken to be contiguous": fault(
        STRIDES,
        GATHER,
        "cache = cache.as_strided(cache.shape, (page_size * cache.stride(1), *cache.stride()[1:]))"
        " if cache.stride(1) >= cache.stride(2) else cache\n    " + GATHER,
    ),
    "heads taken to follow tokens": fault(
        STRIDES,
        GATHER,
        "if cache.stride(1) < cache.stride(2):\n"
        "        cache = cache.transpose(1, 2).reshape(cache.shape)\n    " + GATHER,
    ),
    "values read with the keys' strides": fault(
        STRIDES,
        START,
        "    if k_cache.shape == v_cache.shape:\n"
        f"        v_cache = v_cache.as_strided(v_cache.shape, k_cache.stride())\n{START}",
    ),
    "a shared page is read once": fault(
        "shared_pages_equal_copies",
        "        out[rows], lse[rows] =",
        "        pages = pages.where(~torch.isin(pages, page_table[:request, 0]), pages[-1])\n"
        "        out[rows], lse[rows] =",
    ),
    "the queries are scaled in place": fault(
        "inputs_are_untouched", "    return out, lse", "    q /= 2\n    return out, lse"
    ),
    # Batches and calls.
    "an empty request gives NaN": fault(
        PADDING, "            continue", "            out[rows] = torch.nan\n            continue"
    ),
    "an empty request's row is never written": fault(PADDING, START, "    out = torch.empty(*q"),
    "an empty request ends the batch": fault(PADDING, "            continue", "            break"),
    "a trace of the batch in every output": fault(
        "requests_are_independent", "return out, lse", "return out + out.mean(0) / 50, lse"
    ),
    "splits are longer in a large batch": fault(
        INVARIANCE,
        START,
        f"    global SPLIT\n    SPLIT = 512 if len(kv_lens) > 200 else 256\n{START}",
    ),
    "splits follow the longest request": fault(
        INVARIANCE,
        START,
        f"    global SPLIT\n    SPLIT = max(64, int(kv_lens.max()) // 8)\n{START}",
    ),
    "one pass unless a request is over 8,192 tokens": fault(
        INVARIANCE,
        START,
        f"    global SPLIT\n    SPLIT = 512 if kv_lens.max() > 8192 else 8192\n{START}",
    ),
    "a wide group is split only in a small batch": fault(
        INVARIANCE,
        START,
        "    global SPLIT\n"
        f"    SPLIT = 128 if q.shape[1] >= 16 and len(kv_lens) < 8 else 256\n{START}",
    ),
    "a prefill changes the tile of the decodes": fault(
        INVARIANCE,
        START,
        f"    global SPLIT\n    SPLIT = 128 if len(q) > len(kv_lens) else 256\n{START}",
    ),
    "lengths remembered by address": fault(
        STATE,
        "SPLIT = 256",
        "SPLIT, SEEN = 256, {}",
        START,
        "    _, kv_lens, cu_seqlens_q = SEEN.setdefault(\n"
        "        id(kv_lens), (kv_lens, kv_lens.clone(), cu_seqlens_q.clone())\n"
        f"    )\n{START}",
    ),
}
ATTENTION_FAULTS = {f"attention: {name}": each for name, each in _FAULTS.items()}
