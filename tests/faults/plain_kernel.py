"""A sound split-KV step in plain torch, written apart from the reference. Faults edit its text."""

import torch

SPLIT = 1024


def round_query(q, factor):
    return (q * factor).bfloat16().float()


def round_weights(weights):
    return weights


def encode(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)


def norm(x, epsilon=1e-5):
    return x / (x.pow(2).mean(-1, keepdim=True) + epsilon).sqrt()


def rotate(x, positions, theta):
    if not theta:
        return x
    size = x.shape[-1]
    frequencies = (1 / theta ** (torch.arange(0, size, 2) / size)).to(x.device)
    angle = positions.float().view(*x.shape[:2], 1, 1) * frequencies
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(-2)


def gather(cache, table, position):
    _, page_size, *entry = cache.shape
    rows = table[position // page_size].long() * page_size + position % page_size
    return cache.view(torch.uint8).view(-1, *entry)[rows].view(cache.dtype).float()


def attention(q, k_cache, v_cache, page_table, lengths, *, k_scale, v_scale, sm_scale, window):
    _, q_len, heads, _ = q.shape
    kv_head = torch.arange(heads) // (heads // k_cache.shape[2])
    results = []
    for request, end in enumerate(lengths.tolist()):
        own = torch.arange(end - q_len, end, device=q.device)[:, None]
        first = max(0, end - q_len - window + 1) if window else 0
        tops, totals, sums = [], [], []
        for start in range(first, end, SPLIT):
            position = torch.arange(start, min(start + SPLIT, end), device=q.device)
            k = gather(k_cache, page_table[request], position)[:, kv_head] * k_scale
            v = gather(v_cache, page_table[request], position)[:, kv_head] * v_scale
            scores = torch.einsum("qhe,nhe->hqn", q[request].float(), k) * sm_scale
            seen = position <= own
            if window:
                seen = seen & (position > own - window)
            scores = scores.masked_fill(~seen, -torch.inf)
            top = scores.amax(-1, keepdim=True).clamp(min=-1e30)
            weights = (scores - top).exp()
            tops.append(top)
            totals.append(weights.sum(-1, keepdim=True))
            sums.append(torch.einsum("hqn,nhe->hqe", round_weights(weights), v))
        shares = (torch.stack(tops) - torch.stack(tops).amax(0)).exp()
        total = (shares * torch.stack(totals)).sum(0)
        results.append(((shares * torch.stack(sums)).sum(0) / total).transpose(0, 1))
    return torch.stack(results).to(q.dtype)


def step(step):
    config = step["config"]
    heads, kv_heads, theta = config["num_q_heads"], config["num_kv_heads"], config["rope_theta"]
    qkv = step["qkv"].float().unflatten(-1, (-1, config["head_dim"]))
    q, k, v, gate = qkv.split([heads, kv_heads, kv_heads, heads], 2)
    q = round_query(rotate(norm(q), step["positions"], theta), config["qk_scale_factor"])
    k = rotate(norm(k), step["positions"], theta)
    for cache, new in (("k_cache", k / step["k_scale"]), ("v_cache", v / step["v_scale"])):
        step[cache].view(torch.uint8).flatten(0, 1)[step["cache_loc"]] = encode(new).flatten(0, 1)
    tensors = [step[key] for key in ("k_cache", "v_cache", "page_table", "cache_seqlens")]
    scales = {"k_scale": step["k_scale"], "v_scale": step["v_scale"]}
    attended = attention(
        q, *tensors, **scales, sm_scale=config["sm_scale"], window=config["window"]
    )
    return (norm(attended) * gate.sigmoid()).flatten(2).bfloat16()
