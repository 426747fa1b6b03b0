"""`make demo`: builds `rewrite` and `pointed` vectors, compares them, and asks a question. All state stays here."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from csteer.files import read_jsonl
from csteer.items.item import Item
from csteer.items.regions import Point
from csteer.tasks.build import Build

LOCAL = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_", "CSTEER_"))}
LOCAL["PREFECT_HOME"] = str(Path.cwd() / ".prefect")  # hides a server named in the user's Prefect profile


def csteer(*arguments: str) -> str:
    print(f"\n$ {shlex.join(['csteer', *arguments])}", flush=True)
    done = subprocess.run(
        [sys.executable, "-m", "csteer.cli", *arguments], env=LOCAL, stdout=subprocess.PIPE, text=True
    )
    print(done.stdout, end="", flush=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def build(*arguments: str) -> tuple[str, Path]:
    """The version, and the folder of its evaluation."""
    printed = csteer("build", *arguments)
    return re.findall(r"egistered as (models:/[\w/]+)", printed)[0], Path(
        re.findall(r"Report: (.+)", printed)[0]
    ).parent


def first_fixed(folder: Path) -> Item:
    """The first test question that the plain model got wrong and the steered one right."""
    scores = {(line["id"], line["arm"]): line["score"] for line in read_jsonl(folder / "predictions.jsonl")}
    items = Build.open().items("evaluate")
    return next(
        item for item in items if (scores.get((item.id, "baseline")), scores.get((item.id, "steered"))) == (0, 1)
    )


def main() -> None:
    rewrite, _ = build()
    pointed, evaluation = build(
        "--set", "vectorize={design: pointed, region_tokens: pooled}", "--set", "evaluate.strengths=[1]"
    )
    csteer("vectors", "compare", rewrite, pointed)
    item = first_fixed(evaluation)
    print("\nThe next question was picked from the test because steering fixes it. The verdict above is the measure.")
    points = [part for at in item.regions if isinstance(at, Point) for part in ("--point", f"{at.x},{at.y}")]
    choices = [part for choice in item.choices for part in ("--choice", choice)]
    csteer("ask", str(item.images[0]), item.question, *points, *choices, "--vectors", pointed, "--compare")
    print(f"The right answer is {item.answer}.")
    print("\nNext: `source .venv/bin/activate`, run that command on your own picture, or follow docs/tutorial.md.")


if __name__ == "__main__":
    main()
