"""What makes a step well formed."""

import torch

from roofproof.spec.arguments import amount, count
from roofproof.spec.attention.step import E4M3, Shape, Step, shape_of
from roofproof.spec.errors import BadInputError

_SIZES = ("batch", "q_len", "num_q_heads", "num_kv_heads", "head_dim", "page_size")
_FACTORS = ("qk_scale_factor", "sm_scale")


def validate(step: Step) -> Shape:
    """Raises BadInputError for a malformed step.

    Indices are checked on the CPU only: reading them from a GPU would stall it and break graphs.
    """
    shape = _validate_config(step)
    batch, device = step["config"]["batch"], getattr(step.get("qkv"), "device", None)
    pool = (None, shape.page_size, shape.num_kv_heads, shape.head_dim)
    layouts: dict[str, tuple[torch.dtype, tuple[int | None, ...]]] = {
        "qkv": (torch.bfloat16, (batch, shape.q_len, shape.qkv_width)),
        "k_cache": (E4M3, pool),
        "v_cache": (E4M3, pool),
        "k_scale": (torch.float32, ()),
        "v_scale": (torch.float32, ()),
        "page_table": (torch.int32, (batch, None)),
        "seq_lens": (torch.int32, (batch,)),
        "positions": (torch.int64, (batch * shape.q_len,)),
        "cache_loc": (torch.int64, (batch * shape.q_len,)),
    }
    for key, (dtype, sizes) in layouts.items():
        tensor = step.get(key)
        if not isinstance(tensor, torch.Tensor):
            raise BadInputError(f"the step's {key} must be a tensor, not {type(tensor).__name__}")
        if tensor.dtype != dtype:
            raise BadInputError(f"{key} must be {dtype}, not {tensor.dtype}")
        if not _has_sizes(tensor, sizes):
            wanted = ", ".join("any" if size is None else str(size) for size in sizes)
            raise BadInputError(f"{key} must have shape [{wanted}], not {list(tensor.shape)}")
        if tensor.device != device:
            raise BadInputError(f"{key} is on {tensor.device}, but qkv is on {device}")
    if step["k_cache"].shape != step["v_cache"].shape:
        raise BadInputError("k_cache and v_cache must have the same number of pages")
    if step["qkv"].is_cpu:
        _validate_indices(step, shape)
    return shape


def _validate_config(step: Step) -> Shape:
    config = step.get("config") if isinstance(step, dict) else None
    if not isinstance(config, dict):
        raise BadInputError("a step must be a dict with a `config` dict in it")
    for key in ("batch", *Shape._fields, *_FACTORS):
        if key not in config:
            raise BadInputError(f"the step's config has no {key}")
    for key in (*_SIZES, "window"):
        count(key, config[key], minimum=0 if key == "window" else 1, maximum=2**31 - 1)
        if not isinstance(config[key], int):
            raise BadInputError(f"{key} must be an int, not {type(config[key]).__name__}")
    for key in ("rope_theta", *_FACTORS):
        amount(key, config[key], positive=key != "rope_theta")
    shape = shape_of(step)
    if shape.num_q_heads % shape.num_kv_heads:
        raise BadInputError(
            f"num_kv_heads ({shape.num_kv_heads}) must divide num_q_heads ({shape.num_q_heads})"
        )
    return shape


def _has_sizes(tensor: torch.Tensor, sizes: tuple[int | None, ...]) -> bool:
    if not sizes:
        return tensor.numel() == 1
    return tensor.dim() == len(sizes) and all(
        actual > 0 and size in (None, actual)
        for size, actual in zip(sizes, tensor.shape, strict=True)
    )


def _validate_indices(step: Step, shape: Shape) -> None:
    table, lengths, pages = step["page_table"], step["seq_lens"].long(), len(step["k_cache"])
    for key in ("k_scale", "v_scale"):
        amount(key, step[key].item(), positive=True)
    if lengths.min() < 0 or lengths.max() + shape.q_len > table.shape[1] * shape.page_size:
        raise BadInputError(
            "seq_lens must be at least 0, and page_table must have room for the step"
        )
    page_starts = torch.arange(table.shape[1]) * shape.page_size
    attended = page_starts < lengths[:, None] + shape.q_len
    if shape.window:
        attended &= page_starts + shape.page_size > lengths[:, None] - shape.window + 1
    if (attended & ((table < 0) | (table >= pages))).any():
        raise BadInputError(f"page_table sends an attended token outside the pool's {pages} pages")
    positions = lengths[:, None] + torch.arange(shape.q_len)
    page = table.gather(1, positions // shape.page_size).long()
    if not step["cache_loc"].equal(
        (page * shape.page_size + positions % shape.page_size).flatten()
    ):
        raise BadInputError("cache_loc must be the rows that page_table gives the new tokens")
