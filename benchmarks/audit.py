"""How well a version names the boxes of a Pascal VOC set, and how many swapped labels its doubt finds.

The set is labelled once: a swap changes which probability counts, and needs no new answer. Such swaps come after the
fit. To see what a fit does to wrong labels that it was shown, write a copy with --swapped-copy, build a version on
that copy, and audit the copy with --truth naming the original.
"""

import argparse
import json
import shutil
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any
from xml.etree import ElementTree

from csteer.cli.use import label
from csteer.datasets.own.labelled_photos import open_labels
from csteer.files import read_jsonl
from csteer.labelling import LINES
from csteer.labelling.answers import BoxLine

SWAPS, FIRST, SEEDS = 20, 25, (0, 1, 2)
Swaps = dict[int, str]  # the wrong class, by the box's id


def accuracies(lines: list[BoxLine]) -> dict[str, Any]:
    right = defaultdict(list)
    for line in lines:
        right[line["given"]].append(line["answer"] == line["given"])
    return {
        "boxes": len(lines),
        "accuracy": mean(line["answer"] == line["given"] for line in lines),
        "balanced_accuracy": mean(map(mean, right.values())),
        "by_class": {name: {"boxes": len(own), "accuracy": mean(own)} for name, own in sorted(right.items())},
    }


def draw_swaps(lines: list[BoxLine], seed: int) -> Swaps:
    random = Random(seed)
    return {
        line["id"]: random.choice(sorted(set(line["probabilities"]) - {line["given"]}))
        for line in random.sample(lines, min(SWAPS, len(lines)))
    }


def most_doubtful(lines: list[BoxLine], swaps: Swaps) -> list[BoxLine]:
    return sorted(lines, key=lambda line: line["probabilities"][swaps.get(line["id"], line["given"])])[:FIRST]


def found(lines: list[BoxLine], swaps: Swaps) -> int:
    return sum(line["id"] in swaps for line in most_doubtful(lines, swaps))


def audit(part: list[BoxLine], whole: list[BoxLine]) -> dict[str, Any]:
    draws = [draw_swaps(part, seed) for seed in SEEDS]
    counts = [found(part, swaps) for swaps in draws]
    others = {line["id"]: line for swaps in draws for line in most_doubtful(part, swaps) if line["id"] not in swaps}
    return accuracies(part) | {
        "swaps_found": counts,
        "swaps_found_mean": mean(counts),
        "swaps_found_ranking_the_whole_set": [found(whole, swaps) for swaps in draws],
        "others_near_the_top": [
            "{image} box {id} {box}: {given}, answered {answer}, doubt {doubt:.3f}".format(**line)
            for line in sorted(others.values(), key=lambda line: -line["doubt"])
        ],
    }


def objects_of(folder: Path) -> dict[int, tuple[Path, int, str]]:
    """Each box's label file, place and class, by the id that `csteer label` gives it."""
    labels = open_labels("voc", folder)
    photos = map(labels.listing, labels.ids)
    return dict(enumerate(((one.label_file, box.place, box.given) for one in photos for box in one.annotations), 1))


def write_swapped_copy(folder: Path, copy: Path, swaps: Swaps) -> None:
    shutil.copytree(folder, copy, copy_function=shutil.copyfile)
    objects = objects_of(copy)
    for number, name in swaps.items():
        file, place, _ = objects[number]
        document = ElementTree.parse(file)
        document.findall("object")[place].find("name").text = name
        document.write(file, encoding="utf-8")


def real_swaps(lines: list[BoxLine], original: Path) -> dict[str, int]:
    objects = objects_of(original)
    swaps = {line["id"]: line["given"] for line in lines if line["given"] != objects[line["id"]][2]}
    fitted = [line for line in lines if line["fitted"]]
    return {"swapped": sum(line["id"] in swaps for line in fitted), "found": found(fitted, swaps)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
    parser.add_argument("vectors")
    parser.add_argument("folder", type=Path, help="with Annotations, JPEGImages and ImageSets/Main")
    parser.add_argument("--out", type=Path, required=True, help="for csteer label; the figures go to audit.json there")
    parser.add_argument("--split", default="test", help="the held-out list in ImageSets/Main")
    parser.add_argument("--swapped-copy", type=Path, help="write the set here, with labels swapped on fitted pictures")
    parser.add_argument("--truth", type=Path, help="the set that `folder` is a swapped copy of")
    options = parser.parse_args(arguments)

    label(options.folder, "voc", options.vectors, options.out)
    lines = [line for line in read_jsonl(options.out / LINES) if "doubt" in line]
    listed = set((options.folder / f"ImageSets/Main/{options.split}.txt").read_text().split())
    parts = {
        "held_out": [line for line in lines if Path(line["image"]).stem in listed and not line["fitted"]],
        "fitted": [line for line in lines if line["fitted"]],
    }
    results: dict[str, Any] = {name: audit(part, lines) for name, part in parts.items() if part}
    if options.truth:
        results["swapped_before_the_fit"] = real_swaps(lines, options.truth)
    if options.swapped_copy:
        write_swapped_copy(options.folder, options.swapped_copy, draw_swaps(parts["fitted"], SEEDS[0]))
    (options.out / "audit.json").write_text(report := json.dumps(results, indent=2))
    print(report)


if __name__ == "__main__":
    main()
