"""Process groups on one machine: a fake one of any size, and real processes over gloo."""

import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from roofproof.harness.errors import describe, require

_Result = TypeVar("_Result")


@contextlib.contextmanager
def fake_group(ranks: int) -> Iterator[None]:
    """This process is rank 0 of many, and its collectives move nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    require(not dist.is_initialized(), "this process is already in a process group")
    hook = sys.excepthook  # torch would put "[rank0]" before every later traceback
    backends = "cpu:fake,cuda:fake,meta:fake"
    dist.init_process_group(backends, rank=0, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()
        sys.excepthook = hook


def on_gloo_ranks(work: Callable[[], _Result], ranks: int, seconds: float = 60) -> list[_Result]:
    """Each rank's result. If one fails, dies or hangs, all are ended and RuntimeError is raised."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()  # a fresh start takes far longer
    require(can_fork and dist.is_gloo_available(), "it needs gloo, and a system that can fork")
    forking, deadline = multiprocessing.get_context("fork"), time.monotonic() + seconds
    waiting: dict[Any, int] = {}
    results: dict[int, _Result] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        for rank in range(ranks):
            reader, writer = forking.Pipe(duplex=False)
            arguments = (work, rank, ranks, f"{folder}/store", seconds, writer)
            process = forking.Process(target=_be_a_rank, args=arguments, daemon=True)
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            writer.close()
            waiting[cleanup.enter_context(reader)] = rank
        while waiting:
            ready: list[Any] = wait(list(waiting), deadline - time.monotonic())
            if not ready:
                raise RuntimeError(f"ranks {sorted(waiting.values())} hung for {seconds:g} s")
            rank = waiting.pop(ready[0])
            try:
                problem, results[rank] = ready[0].recv()
            except EOFError:
                problem = "died"
            if problem:
                raise RuntimeError(f"rank {rank} of {ranks} {problem}")
    return [results[rank] for rank in range(ranks)]


def _be_a_rank(
    work: Callable[[], object], rank: int, ranks: int, store: str, seconds: float, pipe: Connection
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)  # the parent's thread pool did not come along
    try:
        timeout = timedelta(seconds=seconds)
        dist.init_process_group("gloo", f"file://{store}", timeout, world_size=ranks, rank=rank)
        result = work()
        dist.barrier()
        pipe.send((None, result))
    except Exception as error:
        pipe.send((f"raised {describe(error)}", None))
    time.sleep(seconds)  # leaving first would break a slower rank's connection
