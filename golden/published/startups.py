"""vLLM's public start-up logs, split into development and held-out halves.

A row is the lowest KV cache budget logged in one start of the V1 engine, as a model read it from
the source. `config` names the model, or another of the same shape.

A start is kept if its source gives the model, the release, the GPU (or the total that CUDA sees),
the split, the utilization and the batch settings; what a log leaves out is that release's default.
It is left out if the GPU is known to be shared or has unified memory, or if it uses speculative
decoding, LoRA, context parallelism, sleep mode, a KV connector, an edited config or a cache size in
bytes. Of a publisher's starts that differ only in utilization, context length or fine-tune, one is
kept. None is left out for its figures.
"""

import hashlib
from urllib.parse import urlsplit

from roofproof.golden.data import document
from roofproof.golden.published.rows import GPUS, MODELS, PUBLISHED, Row
from roofproof.spec.cards import Card, find_card
from roofproof.spec.questions import Config

FILE = "published/startups.json"
_STARTUPS = document(FILE)
# Their breakdowns of memory were read before the estimate was written, so they cannot test it.
_STUDIED = {"llm-d-incubation", "llm-d", "ShawnNotFound", "kaitakuai", "liuzhiyong1982"}


def from_published(row: Row) -> Row:
    """Those logs are all of 0.19 on an H100, whose default was 1,024 sequences."""
    return row | {"gpu": GPUS[row["gpu"][:4]], "max_num_seqs": 1024}


LOGS: list[Row] = [*_STARTUPS["startups"], *map(from_published, PUBLISHED["serving"])]


def publisher(log: Row) -> str:
    address = urlsplit(log["source"])
    return address.path.split("/")[1] if address.netloc == "github.com" else address.netloc


def is_held_out(log: Row) -> bool:
    """By publisher, so that no machine is in both halves."""
    name = publisher(log)
    return name not in _STUDIED and hashlib.sha256(name.encode()).digest()[0] % 2 == 1


def release(log: Row) -> tuple[int, int]:
    major, minor, _ = log["engine"].removeprefix("vllm ").split(".")
    return int(major), int(minor)


def counts_graphs(log: Row) -> bool:
    """Whether CUDA graphs came out of the share, as they do in the estimate."""
    return release(log) >= (0, 21) and not log.get("enforce_eager")


def config_of(log: Row) -> Config:
    config: Config = (MODELS | _STARTUPS["models"])[log["config"]]["config"]
    return config


def card_of(log: Row) -> Card:
    """A GPU that has no preset takes the links of a similar one, and its own memory."""
    if not (other := _STARTUPS["gpus"].get(log["gpu"])):
        return find_card(log["gpu"])
    return find_card(other["like"])._replace(
        name=log["gpu"], cuda_memory_gib=other["cuda_memory_gib"]
    )
