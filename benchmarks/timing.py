import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch


@dataclass
class Timed:
    seconds: list[float]
    peak_bytes: int
    result: Any

    @property
    def median(self) -> float:
        return median(self.seconds)


def time_in_turns(
    ways: dict[str, tuple[Callable[[], Any], int]], device: torch.device, clock: Callable[[], float]
) -> dict[str, Timed]:
    """Runs each way as often as it says, in turns, so that a drift in the machine's speed touches all alike."""
    timed = {name: Timed([], 0, None) for name in ways}
    for turn in range(max(repeats for _, repeats in ways.values())):
        for name, (work, repeats) in ways.items():
            if turn < repeats:
                _peak_since_last_asked(device)
                start = clock()
                timed[name].result = work()
                peak = _peak_since_last_asked(device)
                timed[name].seconds.append(clock() - start)
                timed[name].peak_bytes = timed[name].peak_bytes or peak  # later turns inherit the others' heap
    return timed


def _peak_since_last_asked(device: torch.device) -> int:
    """Of the GPU's memory, or of the process's on Linux."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        peak = torch.cuda.max_memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        return peak
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(kilobytes)
