"""The teacher is the same model, shown a close-up of one region. What it says there needs no labels."""

import random
from collections.abc import Sequence

from csteer.items.item import Item
from csteer.items.regions import label_regions
from csteer.prompts import fill

REGIONS_A_PICTURE = 2  # each costs a look
TEACHER_TOKENS = 20


def teacher_questions(sample: Sequence[Item], bank: str, seed: int) -> dict[str, dict[str, list[str]]]:
    """By the id of each picture's first Item, and then by label, what is asked about that region.

    `bank` has paragraphs of wordings, one a line, and each region is asked one wording from each paragraph.
    """
    sorts = [paragraph.strip().splitlines() for paragraph in bank.split("\n\n") if paragraph.strip()]
    asked = {}
    for item in {item.media: item for item in reversed(sample) if item.regions}.values():
        rng = random.Random(f"{seed}/{item.id}")
        labels = list(dict.fromkeys(str(region.label) for region in label_regions(item.regions)))
        asked[item.id] = {
            label: [fill(rng.choice(wordings), region=f"[{label}]") for wordings in sorts]
            for label in rng.sample(labels, min(len(labels), REGIONS_A_PICTURE))
        }
    return asked
