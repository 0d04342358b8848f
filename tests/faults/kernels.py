"""Faults planted in a plain torch kernel, and sound variants of it."""

import functools

from tests.faults import Fault, edited

BOUND, CENSUS = "kernel_is_within_the_fp8_bound", "census_counts_every_token_once"
FRAME, POISON = "frame_holds_only_the_new_rows", "poison_in_unused_rows_changes_nothing"
EXTREME, STATE = "extreme_inputs_stay_within_the_bound", "no_state_is_kept_between_calls"


def plain(*edits, function="step"):
    return getattr(edited("plain_kernel.py", *edits), function)


def fault(law, *edits, any_shape=False):
    return Fault("kernel", law, functools.partial(plain, *edits), any_shape)


def paged_fault(law, *edits):
    return Fault("paged_kernel", law, functools.partial(plain, *edits, function="attention"))


QUERY = "(q * factor).bfloat16().float()"
FP8 = ".to(torch.float8_e4m3fn).float()"
SPLITS = "range(first, end, SPLIT)"
CAUSAL, WINDOW = "seen = position <= own", "position > own - window"
ROWS = "table[position // page_size].long() * page_size + position % page_size"
POSITIONS = "torch.arange(start, min(start + SPLIT, end), device=q.device)"
TOP = "scores.amax(-1, keepdim=True).clamp(min=-1e30)"
ENCODE = "x.clamp(-448, 448).to(torch.float8_e4m3fn)"
RETURN = "    return (norm(attended)"

SOUND_KERNELS = {
    "bf16 queries": plain,
    "exact queries": functools.partial(plain, QUERY, "q * factor"),
    "FP8 queries": functools.partial(plain, QUERY, f"q{FP8} * factor"),
    "FP8 queries, rounded after scaling": functools.partial(plain, QUERY, f"(q * factor){FP8}"),
    "FP8 queries and weights": functools.partial(
        plain,
        QUERY,
        f"q{FP8} * factor",
        "    return weights",
        f"    return (weights * 256){FP8} / 256",
    ),
    "keys through bf16, and fp64 angles": functools.partial(
        plain,
        'k = rotate(norm(k), step["positions"], theta)',
        'k = rotate(norm(k).bfloat16().float(), step["positions"], theta).bfloat16().float()',
        "(1 / theta ** (torch.arange(0, size, 2) / size))",
        "(theta ** -(torch.arange(0, size, 2).double() / size)).float()",
    ),
}

KERNEL_FAULTS = {
    # From public reports.
    "page offset wraps in int32": fault(
        "paging_reaches_past_int32",
        ROWS,
        f"(({ROWS}) * entry[0] * entry[1]).int().long().abs() // (entry[0] * entry[1]) % 2**24",
    ),
    "0 × NaN from unused value rows": fault(
        POISON,
        POSITIONS,
        "torch.arange(start, min(start + SPLIT, page_table.shape[1] * k_cache.shape[1]))",
    ),
    "NaN from a partial last page": fault(
        POISON,
        POSITIONS,
        "torch.arange(start, min(start + SPLIT, -(-end // k_cache.shape[1]) * k_cache.shape[1]))",
    ),
    "one window start for all draft tokens": fault(CENSUS, WINDOW, "position > own[0] - window"),
    "window one key short": fault(CENSUS, WINDOW, "position > own - window + 1"),
    "empty splits merged from unwritten scratch": fault(
        BOUND,
        "tops, totals, sums = [], [], []",
        "tops, totals, sums = [], [], []\n"
        "        if page_table.shape[1] * k_cache.shape[1] > end - first + 512:\n"
        "            stale = torch.ones(heads, q_len, q.shape[-1])\n"
        "            tops, totals, sums = [20 * stale[..., :1]], [stale[..., :1]], [stale]",
    ),
    "k_scale ignored": fault(BOUND, "[:, kv_head] * k_scale", "[:, kv_head]"),
    "v_scale ignored": fault("tiny_values_meet_the_epsilon", "kv_head] * v_scale", "kv_head]"),
    # Which tokens are attended.
    "window one key long": fault(
        CENSUS, WINDOW, "position >= own - window", "q_len - window + 1", "q_len - window"
    ),
    "window ignored": fault(CENSUS, 'window=config["window"]', "window=0"),
    "no causal mask among drafts": fault(
        "a_block_equals_its_single_steps", CAUSAL, "seen = position <= own[-1:]"
    ),
    "a token does not attend itself": fault(CENSUS, CAUSAL, "seen = position < own.clamp(min=1)"),
    "first token dropped from long contexts": fault(
        CENSUS, "if window else 0", "if window else int(end > 4000)"
    ),
    "a token doubled where splits meet": fault(
        CENSUS, "start + SPLIT, end", "start + SPLIT + 1, end"
    ),
    "length held in 16 bits": fault(CENSUS, SPLITS, "range(first, end, SPLIT)[-64:]"),
    "low weights dropped": fault(
        "faint_tokens_still_count", "    return weights", "    return weights * (weights > 0.001)"
    ),
    "requests past 32 take the first's pages": fault(
        BOUND, "k_cache, page_table[request]", "k_cache, page_table[request % 32]"
    ),
    # Where they are read and written.
    "page table ignored after its first entry": fault(
        "paging_changes_nothing",
        ROWS,
        "(table[0].long() * page_size + position) % (len(cache) * page_size)",
    ),
    "heads interleaved among KV heads": fault(
        BOUND, "// (heads // k_cache.shape[2])", "% k_cache.shape[2]"
    ),
    "group size rounded to a power of two": fault(
        BOUND,
        "// (heads // k_cache.shape[2])",
        "// 2 ** (heads // k_cache.shape[2] - 1).bit_length()",
        any_shape=True,
    ),
    "scales swapped when storing": fault(FRAME, 'v / step["v_scale"]', 'v / step["k_scale"]'),
    "stores truncate": fault(
        FRAME, "x.clamp(-448", "(x.view(torch.int32) & -(2**20)).view(x.dtype).clamp(-448"
    ),
    "ties round away from zero": fault(
        FRAME, ENCODE, "(x * 1.0001).clamp(-448, 448).to(torch.float8_e4m3fn)"
    ),
    "stores saturate at 240": fault(FRAME, "-448, 448", "-240, 240"),
    "subnormals flushed": fault(FRAME, "x.clamp(-448", "(x * (x.abs() >= 2**-6)).clamp(-448"),
    "a stray write to row 0": fault(
        FRAME, RETURN, '    step["k_cache"].view(torch.uint8)[0, 0, 0, 0] ^= 1\n' + RETURN
    ),
    # Arithmetic.
    "softmax without its maximum": fault(
        "needle_returns_its_value", TOP, "0 * scores[..., :1].exp().clamp(max=1)"
    ),
    "maximum starts at zero, with fp16 weights": fault(
        "low_scores_still_attend",
        "min=-1e30",
        "min=0",
        "    return weights",
        "    return weights.half().float()",
    ),
    "splits merged without rescaling": fault(
        BOUND, "shares = (", "shares = (0 * torch.stack(tops)).exp() + 0 * ("
    ),
    "epsilon of 1e-6": fault(EXTREME, "epsilon=1e-5", "epsilon=1e-6"),
    "query norm without epsilon": fault(EXTREME, "norm(q)", "norm(q, 1e-30)"),
    "sigmoid overflows": fault(EXTREME, "gate.sigmoid()", "(gate.exp() / (1 + gate.exp()))"),
    "SiLU for the gate": fault(BOUND, "gate.sigmoid()", "gate * gate.sigmoid()"),
    "keys not rotated": fault(BOUND, 'rotate(norm(k), step["positions"], theta)', "norm(k)"),
    "positions held in fp16": fault(
        FRAME, "positions.float()", "positions.clamp(max=65504).float()"
    ),
    "rope_theta fixed": fault(BOUND, "1 / theta **", "1 / 500000 **", any_shape=True),
    "qk_scale_factor fixed": fault(BOUND, 'config["qk_scale_factor"]', "5.4730064863875"),
    "sm_scale fixed": fault(BOUND, 'config["sm_scale"]', 'config["head_dim"] ** -0.5'),
    "sm_scale 3% high": fault("kernel_is_tight", "* sm_scale", "* sm_scale * 1.03"),
    "a trace of the batch in every output": fault(
        "requests_are_independent", "norm(attended)", "norm(attended + attended.mean(0) / 50)"
    ),
    # Calls.
    "qkv normalized in place": fault(
        "inputs_are_untouched", RETURN, '    step["qkv"][..., 0] = 0\n' + RETURN
    ),
    "seq_lens advanced": fault(
        "inputs_are_untouched", RETURN, '    step["seq_lens"] += 1\n' + RETURN
    ),
    "lengths remembered by address": fault(
        STATE,
        "def step(step):\n",
        "def step(step, seen={}):\n"
        '    lengths = step["cache_seqlens"]\n'
        "    kept = seen.setdefault(id(lengths), (lengths, lengths.clone()))[1]\n"
        '    step = step | {"cache_seqlens": kept}\n',
    ),
    "returns zeros": fault("golden_attention_kernel", "gate.sigmoid()", "0"),
    "returns fp32": fault(BOUND, ".flatten(2).bfloat16()", ".flatten(2)"),
    "paged: weights not normalized": paged_fault(
        "paged_attention_is_within_the_bound", "sum(0) / total", "sum(0)"
    ),
    "paged: sm_scale ignored": paged_fault(
        "paged_attention_is_within_the_bound", "* sm_scale", "* q.shape[-1] ** -0.5"
    ),
    "paged: drafts see each other in a long context": paged_fault(
        CENSUS, CAUSAL, f"{CAUSAL} + 9 * (end > 2**13)"
    ),
    "paged: window one key short": paged_fault(CENSUS, WINDOW, "position > own - window + 1"),
}
