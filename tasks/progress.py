"""Progress bars on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

Listener = Callable[[str, int, int], None]  # label, done, total
LOG_EVERY = 15  # seconds between lines where there is no terminal


def say(text: str) -> None:
    Console(stderr=True).print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def time_left(seconds: float) -> str:
    if seconds < 90:
        return f"about {seconds:.0f} s left"
    return f"about {seconds / 60:.0f} min left" if seconds < 5400 else f"about {seconds / 3600:.1f} h left"


@contextmanager
def progress_bar(
    label: str, total: int, listener: Listener | None = None, unit: str = "steps"
) -> Iterator[Callable[..., None]]:
    """Yields the function to call as each step ends, with how many units it did if that is not one."""
    console = Console(stderr=True)
    columns = (
        TextColumn(label, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn(unit, markup=False),
        TextColumn("{task.fields[left]}"),
    )
    done, started = 0, time.monotonic()
    logged = started
    if total and not console.is_terminal:
        say(f"{label}: {total:,} {unit} to do")

    def step(units: int = 1) -> None:
        nonlocal done, logged
        done += units
        now = time.monotonic()
        left = time_left((now - started) / done * (total - done))
        bars.update(bar, completed=done, left=left)
        if not console.is_terminal and now - logged > LOG_EVERY and done < total:
            logged = now
            say(f"{label}: {done:,} of {total:,} {unit}, {left}")
        if listener:
            listener(label, done, total)

    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as bars:
        bar = bars.add_task(label, total=total, left="")
        yield step
    if listener and 0 < done < total:  # as when a fit stops early
        listener(label, done, done)
