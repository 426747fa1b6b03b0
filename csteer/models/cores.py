"""Keeps a CPU's cores busy: two pieces of work run at once, each on half of the threads.

A small model's operations are too short for many threads to share well, and Python runs between them on one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from threading import Event
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
HALVES = 2
_this_thread = threading.local()  # on a half, it has `is_abandoned`


def on_halves(work: Callable[[T], R], parts: Iterable[T], device: torch.device) -> Iterator[R]:
    """The results, in order. A single part has all the threads, and a GPU takes one part after the other."""
    if is_on_a_half():
        return map(work, _while_wanted(parts))
    threads = torch.get_num_threads()
    can_share = threads % HALVES == 0 and torch.backends.openmp.is_available()
    if not (device.type == "cpu" and can_share and threading.main_thread().is_alive()):  # no pool outlives that
        return map(work, parts)
    first = list(islice(rest := iter(parts), HALVES))
    if len(first) < HALVES:
        return map(work, first)
    is_inference, has_gradients, is_abandoned = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), Event()

    def in_callers_mode(part: T) -> R:
        _this_thread.is_abandoned = is_abandoned
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradients):
            return work(part)

    return _ahead(_halves(threads), in_callers_mode, chain(first, rest), HALVES + 1, is_abandoned)


def is_on_a_half() -> bool:
    return hasattr(_this_thread, "is_abandoned")


def in_background(work: Callable[[T], R], parts: Iterable[T], ahead: int = 1) -> Iterator[R]:
    """For reading and drawing the next picture while the model works."""
    with ThreadPoolExecutor(1) as pool:
        yield from _ahead(pool, work, parts, ahead, Event())


def _while_wanted(parts: Iterable[T]) -> Iterator[T]:
    """After Ctrl-C or a failure, a half stops at its next pass through the model."""
    for part in parts:
        if _this_thread.is_abandoned.is_set():
            raise CancelledError
        yield part


def _ahead(pool: Executor, work: Callable[[T], R], parts: Iterable[T], most: int, is_abandoned: Event) -> Iterator[R]:
    """Like `pool.map`, which would take all the parts at once. No work goes on after it has ended."""
    begun: deque[Future[R]] = deque()
    try:
        for part in parts:
            begun.append(pool.submit(work, part))
            if len(begun) > most:
                yield begun[0].result()
                begun.popleft()
        yield from (future.result() for future in begun)
    finally:
        is_abandoned.set()
        wait([future for future in begun if not future.cancel()])


@cache
def _halves(threads: int) -> ThreadPoolExecutor:
    pool, all_started = ThreadPoolExecutor(HALVES, "csteer-half"), threading.Barrier(HALVES)

    def take_half(_: int) -> None:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(threads // HALVES)
        all_started.wait()

    list(pool.map(take_half, range(HALVES)))
    torch.set_num_threads(threads)  # the last count to be set is also that of every new thread
    return pool
