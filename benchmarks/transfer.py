"""A `pointed` version, unchanged, on what it was not made for. In the workspace that built it, from COCO labels:

PYTHONPATH=CHECKOUT python -m benchmarks.transfer VECTORS GAR_FOLDER
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.pictures.render import render
from csteer.registry.versions import open_vectors
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.tasks.shards import by_picture
from csteer.vectors import VectorSet
from csteer.verdict.arms import BASELINE, Arm, scores_by_arm
from csteer.verdict.split import split_items
from csteer.verdict.statistics import compare
from csteer.verdict.words import interval_text

PHOTOS = 60  # of the test
OTHER_DATA = {"scenes": 160, "gar-names": 96, "gar-mc": 96}  # questions
NEW_WORDINGS = {
    "name": ("Tell me what region [{}] contains.", "Look at [{}]. What kind of thing is it?"),
    "left": (
        "Would you find [{}] on the left or on the right of [{}]?",
        "Relative to [{1}], which side is [{0}] on?",
        "Find [{1}] first. Does [{0}] sit to its left or to its right?",
    ),
    "which": ("Where is the {}? Reply with its label.", "I am looking for the {} in this photo. Which one is it?"),
}
YES_OR_NO = "Is [{}] to the left of [{}]?"


def reworded(items: Sequence[Item], wording: str) -> Iterator[Item]:
    for item in items:
        parts = labels_in(item.question) or re.findall(r".* the (.+)[?.]$", item.question)
        yield replace(item, question=wording.format(*parts))


def as_yes_or_no(items: Sequence[Item]) -> Iterator[Item]:
    for item in reworded(items, YES_OR_NO):
        yield replace(item, choices=("Yes", "No"), answer="Yes" if item.answer == "Left" else "No")


def pointing_elsewhere(build: Build, items: Sequence[Item]) -> Iterator[Item]:
    """The same marked pictures, with each label's region said to be another's."""
    for number, asked in enumerate(by_picture(items)):
        drawn, regions = build.workspace.work / "transfer" / f"{number}.png", asked[0].regions
        drawn.parent.mkdir(exist_ok=True)
        render(asked[0], build.config.marks, build.checkpoint.family.seen_size).pictures[0].save(drawn)
        moved = tuple(replace(region, label=regions[at - 1].label) for at, region in enumerate(regions))
        yield from (replace(item, images=(drawn,), plain=item.images, marked=True, regions=moved) for item in asked)


def measure(build: Build, version: VectorSet, title: str, items: Sequence[Item]) -> None:
    split = split_items(items, version.provenance.sample_ids)  # no Plan is chosen here, so dev counts too
    arms = [BASELINE, Arm("steered", version.plans[items[0].kind])]
    scores = scores_by_arm(asking(build, version.weights)(split.dev + split.test, arms))
    both = compare(scores["baseline"], scores["steered"], split.clusters)
    print(f"| {title} | {both.n} | {both.before:.1%} | {both.after:.1%} | {interval_text(both.interval)} |", flush=True)


def main(vectors: str, gar: str) -> None:
    build, version = Build.open(), open_vectors(vectors)
    test = split_items(build.items("evaluate"), version.provenance.sample_ids).test
    test = [item for asked in by_picture(test)[:PHOTOS] for item in asked]
    elsewhere = list(pointing_elsewhere(build, test))
    for category, wordings in NEW_WORDINGS.items():
        items = [item for item in test if item.category == category]
        measure(build, version, f"`{category}`", items)
        measure(build, version, "wrong regions", [item for item in elsewhere if item.category == category])
        for wording in wordings:
            measure(build, version, wording, list(reworded(items, wording)))
    measure(build, version, YES_OR_NO, list(as_yes_or_no([item for item in test if item.category == "left"])))
    for dataset, size in OTHER_DATA.items():
        path = "null" if dataset == "scenes" else Path(gar).absolute()
        source = {"dataset": dataset, "path": path, "size": size, "questions": "null"}
        other = Build.open(overrides=[f"evaluate.{key}={value}" for key, value in source.items()])
        measure(build, version, f"`{dataset}`", other.items("evaluate"))


if __name__ == "__main__":
    main(*sys.argv[1:])
