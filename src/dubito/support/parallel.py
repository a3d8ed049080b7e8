"""Spreading batches over threads, processes and machines, with results in their first order."""

import atexit
import gc
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import distributed

from dubito.support.errors import DubitoError
from dubito.support.launch import process_count, process_rank
from dubito.support.prefetch import prefetched

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_THREADS = 8


def spread(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Map `work` over `jobs`. Under a launcher, each process does a share and sees all results."""
    count = process_count()
    if count == 1:
        yield from threaded(work, jobs)
        return
    mine = threaded(work, jobs[process_rank() :: count])
    for start in range(0, len(jobs), count):
        yield from gather(next(mine, None))[: len(jobs) - start]


def threaded(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Map on this process's cores, a few jobs ahead of the consumer.

    One batch to a core is faster than all cores on one batch: no core waits for another at each
    small operation, and decoding overlaps encoding.
    """
    cores = torch.get_num_threads()
    workers = min(cores, _MOST_THREADS, len(jobs))
    if workers <= 1:
        yield from map(work, jobs)
        return
    try:
        yield from prefetched(work, jobs, workers, partial(_use_cores, cores // workers))
    finally:
        torch.set_num_threads(cores)  # new threads inherit the last value set by any thread


@contextmanager
def one_core() -> Iterator[None]:
    """For small operations, where threads gain little, and stall each other on a busy machine."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def batches(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def gather(value: Any) -> list[Any]:
    """Every process's value, by rank. It also makes the processes wait for one another."""
    if process_count() == 1:
        return [value]
    join_processes()
    values = [None] * process_count()
    distributed.all_gather_object(values, value)
    return values


def require_agreement(texts: Sequence[str], what: str) -> None:
    """Processes share out one list of jobs, so with different lists they would swap answers."""
    if process_count() > 1 and len(set(gather(hashlib.sha256(ascii(texts).encode()).digest()))) > 1:
        raise DubitoError(
            f"The processes were given different {what}. Under a launcher, every process must make "
            "the same call, and Dubito shares out the work."
        )


def share(value: Result) -> Result:
    """The main process's value, in every process."""
    box = [value]
    if process_count() > 1:
        join_processes()
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def share_weights(module: torch.nn.Module) -> None:
    """Give every process the main one's weights, without a second copy of them."""
    if process_count() > 1:
        join_processes()
        for tensor in module.state_dict().values():
            distributed.broadcast(tensor, 0)


def join_processes() -> None:
    if not distributed.is_initialized():
        # Optimisers import this. Once there is a group, its default arguments hold that for ever.
        import_module("torch.distributed.nn")
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()  # not on Windows
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
        atexit.register(_leave_processes)


def _leave_processes() -> None:
    """The group's threads stop once nothing holds it. Left running, they can abort the exit."""
    gc.collect()
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # torch sets a thread's default on first use, over any earlier choice
    torch.set_num_threads(count)
