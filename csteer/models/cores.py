"""Keeps a CPU's cores busy: two pieces of work run at once, each on half of the threads.

A small model's operations are too short for many threads to share well, and Python runs between them on one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
HALVES = 2
_NAME = "csteer-half"


def on_halves(work: Callable[[T], R], parts: Iterable[T], device: torch.device) -> Iterator[R]:
    """The results, in order. A single part has all the threads, and a GPU takes one part after the other."""
    threads = torch.get_num_threads()
    if device.type != "cpu" or threads % HALVES or is_on_a_half() or not torch.backends.openmp.is_available():
        return map(work, parts)
    first = list(islice(rest := iter(parts), HALVES))
    if len(first) < HALVES:
        return map(work, first)
    is_inference, has_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def in_callers_mode(part: T) -> R:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradients):
            return work(part)

    return _ahead(_halves(threads), in_callers_mode, chain(first, rest), 2 * HALVES)


def is_on_a_half() -> bool:
    return threading.current_thread().name.startswith(_NAME)


def in_background(work: Callable[[T], R], parts: Iterable[T]) -> Iterator[R]:
    """For reading and drawing the next pictures while the model works."""
    with ThreadPoolExecutor(1) as pool:
        yield from _ahead(pool, work, parts, HALVES)


def _ahead(pool: ThreadPoolExecutor, work: Callable[[T], R], parts: Iterable[T], most: int) -> Iterator[R]:
    """Like `pool.map`, which would take all the parts at once."""
    begun: deque[Future[R]] = deque()
    try:
        for part in parts:
            begun.append(pool.submit(work, part))
            if len(begun) > most:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        for future in begun:
            future.cancel()


@cache
def _halves(threads: int) -> ThreadPoolExecutor:
    pool, all_started = ThreadPoolExecutor(HALVES, _NAME), threading.Barrier(HALVES)

    def take_half(_: int) -> None:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(threads // HALVES)
        all_started.wait()

    list(pool.map(take_half, range(HALVES)))
    torch.set_num_threads(threads)  # the last count to be set is also that of every new thread
    return pool
