"""`make demo`: builds `rewrite` and `fitted` vectors, compares them, and asks a question. All state stays here."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.items.regions import Point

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


def build(*arguments: str) -> str:
    return re.findall(r"egistered as (models:/\S+);", csteer("build", *arguments))[0]


def main() -> None:
    rewrite, fitted = build(), build("--set", "vectorize.design=fitted")
    csteer("vectors", "compare", rewrite, fitted)
    (item,) = load_items("scenes", Request("evaluate", Path("work/datasets"), size=1, seed=1000))  # a new scene
    points = [part for at in item.regions if isinstance(at, Point) for part in ("--point", f"{at.x},{at.y}")]
    choices = [part for choice in item.choices for part in ("--choice", choice)]
    csteer("ask", str(item.images[0]), item.question, *points, *choices, "--vectors", fitted, "--compare")
    print(f"The right answer is {item.answer}.")
    print("\nNext: `source .venv/bin/activate`, run that command on your own picture, or follow docs/tutorial.md.")


if __name__ == "__main__":
    main()
