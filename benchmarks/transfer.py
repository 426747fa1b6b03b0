"""A version, unchanged, on questions that it was not fitted on, beside the crop. In the workspace that built it:

PYTHONPATH=CHECKOUT python -m benchmarks.transfer VECTORS QUESTIONS.jsonl [CATEGORY ...]

The categories that are named are also taken together. Pictures that the version was fitted on are left out.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from csteer.items.item import Item
from csteer.pictures.identity import side_key, unseen
from csteer.pictures.render import lone_region
from csteer.registry.versions import open_vectors
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.tasks.guards import as_served
from csteer.tasks.rivals import on_crops
from csteer.verdict.arms import Outcome, scores_by_arm
from csteer.verdict.statistics import compare
from csteer.verdict.words import interval_text


def print_row(title: str, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
    clusters = {item.id: side_key(item) for item in items}
    own = [outcome for outcome in outcomes if outcome.item in clusters]
    scores = scores_by_arm(own)
    gain = compare(scores["baseline"], scores["steered"], clusters)
    cells = [title, str(gain.n), f"{gain.before:.1%}", f"{gain.after:.1%}", interval_text(gain.interval), "", ""]
    if "crop" in scores:
        lead = compare(scores["crop"], scores["steered"], clusters)
        cells[-2:] = f"{fmean(scores['crop'].values()):.1%}", interval_text(lead.interval)
    commonest = Counter(outcome.answer for outcome in own if outcome.arm == "steered").most_common(3)
    print("|", " | ".join([*cells, ", ".join(f"{answer} ({count})" for answer, count in commonest)]), "|", flush=True)


def main(vectors: str, questions: str, *together: str) -> None:
    source = {"dataset": "jsonl", "path": questions, "size": "all", "questions": "null"}
    build = Build.open(overrides=[f"evaluate.{key}={value}" for key, value in source.items()])
    version = open_vectors(vectors)
    items = unseen(build.items("evaluate"), set(version.provenance.sample_ids))
    outcomes = as_served(version, items, asking(build, version.weights)).outcomes
    outcomes += on_crops(build, [item for item in items if item.category in together and lone_region(item)])
    print("| questions | n | plain | steered | gain | crop | lead over the crop | commonest answers |")
    for category in dict.fromkeys(item.category for item in items):
        print_row(str(category), [item for item in items if item.category == category], outcomes)
    if together:
        print_row(", ".join(together), [item for item in items if item.category in together], outcomes)


if __name__ == "__main__":
    main(*sys.argv[1:])
