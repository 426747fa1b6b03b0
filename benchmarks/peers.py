"""Names the boxes of a photo with csteer, and with its peers on the boxes' crops. Every run gets a photo of its own.

python -m benchmarks.peers VECTORS COCO.json

The version must be for a SmolVLM. Both peers crop as csteer's close-ups do, show each crop as one tile, in batches, and
write with `generate`. One has OpenVINO run the vision tower, which is nearly all of the work, and csteer's oneDNN
kernels the rest; install `openvino` for it.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.modeling_outputs import BaseModelOutput

from csteer import Box, load
from csteer.judge.offline.names import class_named
from csteer.models.cpu_kernels import use_cpu_kernels
from csteer.pictures.identity import picture_id
from csteer.pictures.masks import area_of
from csteer.pictures.view import View, close_up

QUESTION = "What is [1]? Answer briefly."
BATCH, TOKENS = 8, 8
Naming = Callable[[Path, Sequence[Box]], Sequence[str]]


class OpenVinoBlocks(torch.nn.Module):
    """Stands in for a tower's blocks, compiled for one tile."""

    def __init__(self, blocks: torch.nn.ModuleList, tile: Tensor) -> None:
        super().__init__()
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing it sends an event
        import openvino

        class Blocks(torch.nn.ModuleList):
            def forward(self, hidden: Tensor) -> Tensor:
                for block in self:
                    hidden = block(hidden, None)
                return hidden

        traced = torch.jit.trace(Blocks(deepcopy(blocks).float()).eval(), tile.float(), check_trace=False)
        precision = "bf16" if tile.dtype == torch.bfloat16 else "f32"
        hints = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": precision}
        converted = openvino.convert_model(traced, example_input=tile.float(), input=list(tile.shape))
        self._for_one, self._for_many = (
            openvino.AsyncInferQueue(openvino.compile_model(converted, "CPU", hints | {"PERFORMANCE_HINT": aim}))
            for aim in ("LATENCY", "THROUGHPUT")
        )

    def forward(self, inputs_embeds: Tensor, **_: Any) -> BaseModelOutput:
        queue, tiles = self._for_one if len(inputs_embeds) == 1 else self._for_many, {}
        queue.set_callback(lambda request, place: tiles.update({place: request.get_output_tensor().data.copy()}))
        for place, tile in enumerate(inputs_embeds):
            queue.start_async(tile[None].float().contiguous().numpy(), place)
        queue.wait_all()
        hidden = torch.cat([torch.from_numpy(tiles[place]) for place in sorted(tiles)])
        return BaseModelOutput(last_hidden_state=hidden.to(inputs_embeds))


def on_crops(model: Any, processor: Any) -> Naming:
    content = [{"type": "image"}, {"type": "text", "text": QUESTION.replace("[1]", "this object")}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def name(path: Path, boxes: Sequence[Box]) -> list[str]:
        photo, answers = Image.open(path).convert("RGB"), []
        view = View((photo,), marked=False)
        crops = [[close_up(view, area_of(replace(box, label="1"), 0, photo.size))] for box in boxes]
        for batch in (crops[start : start + BATCH] for start in range(0, len(crops), BATCH)):
            one_tile = {"do_image_splitting": False, "size": {"longest_edge": 512}}
            inputs = processor(text=[prompt] * len(batch), images=batch, return_tensors="pt", **one_tile)
            tokens = model.generate(**inputs.to(model.device, model.dtype), max_new_tokens=TOKENS, do_sample=False)
            answers += processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return answers

    return name


def photos_of(labels: Path, seen: set[str]) -> Iterator[tuple[Path, list[tuple[Box, str]]]]:
    """Those that the version has not seen, the most crowded first."""
    coco, boxes = json.loads(labels.read_text()), defaultdict(list)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        if min(width, height) >= 2:
            boxes[annotation["image_id"]].append((Box(x, y, x + width, y + height), names[annotation["category_id"]]))
    for image in sorted(coco["images"], key=lambda image: -len(boxes[image["id"]])):
        path = next(labels.parent.rglob(Path(image["file_name"]).name))
        if picture_id(path) not in seen:
            yield path, boxes[image["id"]]


def time_towers(towers: Mapping[str, Callable[[Tensor], Any]], dtype: torch.dtype) -> None:
    """One tile is an `ask`, and several are a build or `label`. The first round warms each up."""
    print("\n| tiles at once | tower | seconds a tile |")
    for tiles, rounds in ((1, 16), (4, 6)):
        seconds = defaultdict(list)
        for _, (name, tower) in product(range(rounds), towers.items()):
            pixels, start = torch.randn(tiles, 3, 512, 512, dtype=dtype), time.perf_counter()
            tower(pixels)
            seconds[name].append((time.perf_counter() - start) / tiles)
        for name, times in seconds.items():
            print(f"| {tiles} | {name} | {median(times[1:]):.3f} |", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("vectors", nargs="+", help="each is timed; the first names the model")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument(
        "--boxes", type=int, nargs="*", default=[20, 200, 5, 1], help="repeated where a photo lacks some"
    )
    parser.add_argument("--boxes-in-all", type=int, default=60, help="for each count, on up to 12 photos")
    options = parser.parse_args()

    versions = {vectors: load(vectors, device="cpu", dtype=options.dtype) for vectors in options.vectors}
    engine = versions[options.vectors[0]].engine
    settings, dtype = engine.settings, engine.model.dtype
    processor = AutoProcessor.from_pretrained(settings.id, revision=settings.revision)
    plain, compiled = (
        AutoModelForImageTextToText.from_pretrained(settings.id, revision=settings.revision, dtype=dtype) for _ in "12"
    )
    tower = compiled.model.vision_model
    tile = torch.zeros(1, tower.embeddings.num_patches, tower.config.hidden_size, dtype=dtype)
    tower.encoder = OpenVinoBlocks(tower.encoder.layers, tile)
    use_cpu_kernels(compiled.requires_grad_(False))
    print(f"{settings.id}, {dtype}, {torch.get_num_threads()} threads")
    look, towers = engine.model.model.vision_model, {"transformers": plain.model.vision_model, "OpenVINO": tower}
    time_towers({"csteer": lambda pixels: list(engine.map(look, pixels.split(1))), **towers}, dtype)

    ways: dict[str, Naming] = {
        vectors: lambda path, boxes, model=model: model.ask_each(path, QUESTION, boxes, max_tokens=TOKENS)
        for vectors, model in versions.items()
    }
    ways |= {"transformers": on_crops(plain, processor), "OpenVINO": on_crops(compiled, processor)}
    names = [category["name"] for category in json.loads(options.labels.read_text())["categories"]]
    photos = photos_of(options.labels, {each for model in versions.values() for each in model.vector_set.seen})
    path, objects = next(photos)
    for way in ways.values():  # warms each up
        way(path, [objects[0][0]])
    print("\n| boxes | way | seconds a photo | times the first way's | named right |")
    for count in options.boxes:
        seconds, right = defaultdict(list), defaultdict(list)
        for path, objects in islice(photos, min(12, max(1, options.boxes_in_all // count))):
            # Each repeat is a little larger, so that no look at it can be reused.
            repeats = (replace(box, x1=box.x1 + more, y1=box.y1 + more) for more in range(count) for box, _ in objects)
            boxes, truths = list(islice(repeats, count)), [truth for _, truth in objects]
            for name, way in ways.items():
                start, answers = time.perf_counter(), way(path, boxes)
                seconds[name].append(time.perf_counter() - start)
                right[name] += [class_named(a, names) == truth for a, truth in zip(answers, truths, strict=False)]
        first = median(seconds[options.vectors[0]])
        for name, times in seconds.items():
            cells = f"{count} | {name} | {median(times):.2f} | {median(times) / first:.1f} | {fmean(right[name]):.0%}"
            print(f"| {cells} of {len(right[name])} |", flush=True)


if __name__ == "__main__":
    main()
