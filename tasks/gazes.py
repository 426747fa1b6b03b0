"""Where the model looks, plain and steered, for a few questions."""

from collections.abc import Sequence
from typing import Any

import safetensors.numpy

from csteer.items.item import Item
from csteer.plan import Plan
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, by_picture
from csteer.vectors import Weights

PICTURES = 4


def gazes(build: Build, weights: Weights, plan: Plan, items: Sequence[Item]) -> list[tuple[Item, Any]]:
    """The first question on each of the first single pictures, with its maps: [2, rows, columns]."""
    single = [item for item in items if len(item.images) == 1]
    if not (shown := [picture[0] for picture in by_picture(single)[:PICTURES]]):
        return []
    # Pointing blends in values wherever the model would have looked, so a ratio would show mostly its divisor.
    general = build.prompts["general-question"] if weights.gains is None else None
    job = build.job(JOBS.attention_maps, shown, weights=weights, plan=plan, relative_to=general)
    (maps,) = map(safetensors.numpy.load, build.run([job]))
    return [(item, maps[item.id]) for item in shown]
