"""Each preset builds, with a tiny model of its family and a little data of its kind."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from csteer.flows.init import PRESETS
from csteer.tasks.build import Build
from tests.judge_server import JudgeServer, judged_by
from tests.shared_data import needs_data
from tests.workspaces import sets

pytestmark = pytest.mark.system
OWN_PHOTOS = ["coco", "voc", "yolo"]
PAPERS = ["internvl-image", "internvl-video", "qwen3-vl-image", "qwen3-vl-video"]
CLASSES, BOXES = ["cat", "dog"], [(4, 8, 24, 40), (36, 8, 60, 40)]


def write_photos(root, layout, count=8):
    """As the labelling tools export them, copied to the workspace's root."""
    pictures, labels = ("JPEGImages", "Annotations") if layout == "voc" else ("images", "labels")
    files, coco = {}, {"images": [], "annotations": [], "categories": [{"id": n, "name": CLASSES[n]} for n in (0, 1)]}
    (root / pictures).mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)
        Image.fromarray(pixels).save(root / pictures / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": 64, "height": 48})
        lines, objects = "", ""
        for place, (x0, y0, x1, y1) in enumerate(BOXES):
            kind = (number + place) % 2
            box = {"image_id": number, "category_id": kind, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            coco["annotations"].append({"id": 2 * number + place, **box})
            lines += f"{kind} {(x0 + x1) / 128} {(y0 + y1) / 96} {(x1 - x0) / 64} {(y1 - y0) / 48}\n"
            corners = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            objects += f"<object><name>{CLASSES[kind]}</name><bndbox>{corners}</bndbox></object>"
        if layout == "voc":
            files[f"{labels}/{number}.xml"] = f"<annotation><filename>{number}.png</filename>{objects}</annotation>"
        elif layout == "yolo":
            files |= {f"{labels}/{number}.txt": lines, "data.yaml": f"train: images\nnames: {CLASSES}"}
    for name, text in (files or {"annotations.json": json.dumps(coco)}).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def workspace_of(preset, new_workspace, model):
    workspace = new_workspace()
    shutil.copyfile(PRESETS / f"{preset}.yaml", workspace.root / "params.yaml")
    return workspace.edit(model={"id": str(model), "dtype": "float32"}, rollout={"count": 2, "max_tokens": 4})


def test_no_preset_is_left_out():
    assert {Build.open(path).config.name for path in PRESETS.glob("*.yaml")} == {"demo", *OWN_PHOTOS, *PAPERS}


@pytest.mark.parametrize("preset", ["demo", *OWN_PHOTOS])
def test_a_preset_builds(new_workspace, tiny_model, preset):
    workspace = workspace_of(preset, new_workspace, tiny_model())
    if preset in OWN_PHOTOS:
        write_photos(workspace.root, preset)
    result = workspace.json(
        "build", *sets("sample.size=2", "vectorize.steps=2", "evaluate.size=24", "evaluate.max_tokens=2")
    )
    assert result["uri"] == f"models:/{preset}/1" and result["verdict"]["n"] > 0


@needs_data
@pytest.mark.parametrize("preset", PAPERS)
def test_a_preset_of_the_papers_builds_on_generated_scenes(new_workspace, tiny_model, preset):
    family, _, modality = preset.rpartition("-")
    dataset = "scenes-video" if modality == "video" else "scenes"
    with JudgeServer() as server:
        workspace = workspace_of(preset, new_workspace, tiny_model(family)).edit(
            model={"max_pixels": 128 * 128, "frames": 3},
            judge=judged_by(server),
            sample={"dataset": dataset, "size": 2},
            evaluate={"dataset": dataset, "size": 16, "max_tokens": 2},
        )
        result = workspace.json("build")
    assert result["stages"]["vectorize"]["count"] > 0 and result["verdict"]["n"] > 0
    assert workspace.versions()[0]["tags"]["modality"] == modality
    assert workspace.json("vectors", "show", result["uri"])["model"]["max_pixels"] == 128 * 128
