"""What reading a user's dataset met on the way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

USED = "used"


@dataclass
class Survey:
    everything: bool = False  # read every record, as `check` does, and not only the drawn ones
    label_files: list[Path] = field(default_factory=list)  # of the drawn pictures, where each has its own
    pictures: list[Path] = field(default_factory=list)  # all that were opened
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # by Item's id, each label's class
    # By class, how many objects were USED, or were skipped for each reason.
    objects: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    stray_label_files: int = 0  # whose picture is missing
