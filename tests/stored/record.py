"""Records what the installed release stores, for later releases to open: python -m tests.stored.record FOLDER."""

import subprocess
import sys
import tarfile
from pathlib import Path

from PIL import Image, ImageDraw
from ruamel.yaml import YAML

from csteer.files import write_jsonl
from tests.judge_server import MODEL, JudgeServer

ROOT = Path("/tmp/workspace")  # MLflow stores absolute paths
REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
JUDGE_PORT = 18437  # a reply is cached under its server's address
REGIONS = [{"box": [20, 60, 110, 150]}, {"box": [146, 60, 236, 150]}]
QUESTION = "What is the color of the object marked [{}]? Answer with one word."
ASKED = [
    (QUESTION.format(2), ["Green", "Yellow", "Light blue"]),
    ("Is [2] left or right of [1]?", ["Left", "Right"]),
    ("Which one is green?", ["[1]", "[2]"]),
    ("Describe [1].", None),
]
LEFT_OUT = {".git", ".prefect", "prefixes", "dtypes", "locks", "tmp"}


def write_questions(name, colors_by_group, with_choices):
    records = []
    for group, colors in colors_by_group.items():
        picture = Image.new("RGB", (256, 210), "white")
        for region, color in zip(REGIONS, colors, strict=True):
            ImageDraw.Draw(picture).ellipse(region["box"], color)
        picture.save(ROOT / "pictures" / f"{group}.png")
        for label, color in enumerate(colors, start=1):
            record = {"image": f"pictures/{group}.png", "group": group, "regions": REGIONS, "answer": color}
            record["question"] = QUESTION.format(label)
            records.append(record | {"id": f"{group}-{label}-open"})
            if with_choices:
                records.append(record | {"id": f"{group}-{label}", "choices": sorted(colors)})
    write_jsonl(ROOT / name, records)
    return {"dataset": "jsonl", "path": name, "size": "all"}


def csteer(*arguments):
    subprocess.run([sys.executable, "-m", "csteer.cli", *arguments], cwd=ROOT, check=True)


def record(folder):
    (ROOT / "pictures").mkdir(parents=True)
    csteer("init", ".")
    with JudgeServer(port=JUDGE_PORT) as server:
        params = YAML(typ="safe").load(ROOT / "params.yaml")
        params["model"] |= {"revision": REVISION, "dtype": "float32"}
        params["judge"] = {"kind": "openai", "base_url": server.url, "model": MODEL}
        params["sample"] = write_questions("sample.jsonl", {"shelf-1": ("Red", "Blue")}, True)
        params["evaluate"] = write_questions("questions.jsonl", {"shelf-2": ("Green", "Yellow")}, True)
        params["evaluate"] |= {"layers": [12], "strengths": [1], "max_tokens": 4}
        params["vectorize"] = {"design": "pointed", "steps": 6}
        YAML().dump(params, ROOT / "params.yaml")
        csteer("build")
    csteer("vectors", "promote", "models:/demo/1", "--force")
    csteer("vectors", "export", "models:/demo@champion", "export")
    asked = {"image": "pictures/shelf-2.png", "regions": REGIONS}
    write_jsonl(ROOT / "asked.jsonl", [asked | {"id": text, "question": text, "choices": c} for text, c in ASKED])
    csteer("predict", "asked.jsonl", "--vectors", "export", "--out", "answers.jsonl", "--compare", "--max-tokens", "6")
    with tarfile.open(folder / "workspace.tar.xz", "w:xz") as archive:
        archive.add(ROOT, ".", filter=lambda entry: None if Path(entry.name).name in LEFT_OUT else entry)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
