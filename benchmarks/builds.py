"""What a build costs as its COCO file grows, and what a rebuild with nothing to do costs, in CPU seconds."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from csteer.files import write_json
from csteer.tasks.config import write_params

BOXES = ([4, 8, 20, 30], [36, 8, 20, 30])


def write_coco(folder: Path, pictures: int) -> None:
    (folder / "images").mkdir()
    images, annotations = [], []
    for number in range(pictures):
        Image.new("RGB", (64, 48), number).save(folder / "images" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 64, "height": 48})
        for kind, box in enumerate(BOXES):
            annotations.append({"id": 2 * number + kind, "image_id": number, "category_id": kind, "bbox": box})
    categories = [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]
    write_json(folder / "annotations.json", {"images": images, "annotations": annotations, "categories": categories})


def cpu_seconds(root: Path, *arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "csteer.cli", *arguments], cwd=root, check=True, stdout=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1)


def measure(root: Path, model: Path, pictures: int) -> dict[str, float]:
    root.mkdir()
    write_coco(root, pictures)
    data = {"dataset": "coco", "path": "annotations.json"}
    params = {"model": {"id": str(model)}, "vectorize": {"design": "fitted", "steps": 4}}
    write_params(root / "params.yaml", params | {"sample": data | {"size": 4}, "evaluate": data | {"size": 24}})
    cpu_seconds(root, "init", ".")
    return {"build": cpu_seconds(root, "build"), "rebuild": cpu_seconds(root, "build")}


def main() -> None:
    from tests.tiny_models import save_tiny_model

    parser = argparse.ArgumentParser("python -m benchmarks.builds", description=__doc__)
    parser.add_argument("pictures", type=int, nargs="*", default=[1_000, 100_000])
    sizes = parser.parse_args().pictures
    with tempfile.TemporaryDirectory() as folder:
        model = save_tiny_model("smolvlm", Path(folder, "model"))
        print(json.dumps({size: measure(Path(folder, str(size)), model, size) for size in sizes}, indent=2))


if __name__ == "__main__":
    main()
