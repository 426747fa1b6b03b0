"""Versions made without a build. Their random vectors change a tiny model's answers, but leave the question a say."""

import base64
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from csteer import Box, Point
from csteer.designs import design_named
from csteer.files import write_json
from csteer.models.checkpoint import inspect_checkpoint
from csteer.models.settings import ModelSettings
from csteer.plan import edits_at, plan_for_kind
from csteer.registry.versions import read_version
from csteer.vectors import VectorSet
from csteer.weights import EditConfig, Weights

STORED = Path(__file__).parent / "stored/format-1"
BOTH = ["markers", "no-markers"]
REGIONS = [Box(10, 20, 90, 140), Point(200, 80)]
REGION_RECORDS = [{"box": [10, 20, 90, 140]}, {"point": [200, 80]}]
CITING, NOT_CITING = "Which is red, [1] or [2]?", "Which number is the cat?"


def random_weights(fit, rng, width=32):
    """For a tiny model. Without a design's `fit`, only vectors. `width` is that of a region's features."""
    edits = fit.edits if fit else EditConfig()
    shapes = {"gains": (4, len(edits.slots), 4), "vectors.relation": (4, 4, 64)}
    shapes |= dict.fromkeys(["region.word", "region.correction"], (width + 1, 64))
    tensors = {}
    for name in sorted(fit.step_sizes) if fit else ["vectors"]:
        size = 1 if name.startswith("vectors") else 0.5 if name == "gains" else 0.05
        tensors[name] = size * rng.standard_normal(shapes.get(name, (4, 64)), np.float32)
    if edits.region_side:
        tensors |= {"region.mean": np.zeros(width, np.float32), "region.scale": np.ones(width, np.float32)}
    return Weights(tensors, edits)


def make_version(folder, model, pointed=False, sites=("query_markers", "last_prompt", "answer_markers"), **covers):
    """`pointed` may name its region tokens. `covers` gives each kind's forms, and `modality`, `seed`, `max_pixels`."""
    modality, rng = covers.pop("modality", "image"), np.random.default_rng(covers.pop("seed", 0))
    max_pixels = covers.pop("max_pixels", 160_000)
    covers = covers or {"open": BOTH, "choices": BOTH}
    stored = read_version(STORED, "stored")
    settings = inspect_checkpoint(ModelSettings(str(model), dtype="float32", max_pixels=max_pixels)).settings
    provenance = replace(
        stored.provenance, model=settings, modality=modality, design="pointed" if pointed else "fitted"
    )
    region_tokens = pointed if isinstance(pointed, str) else "none"
    width = 32 if "smol" in Path(model).name else 64
    fit = design_named("pointed", region_tokens).fit
    vector_set = VectorSet(random_weights(fit if pointed else None, rng, width), provenance)
    plan = edits_at(fit.sites if pointed else sites, [1], 1.0)
    if region_tokens != "none":
        covers = {kind: ["markers"] for kind in covers}
    plans = {kind: plan_for_kind(plan, kind) for kind in covers}
    vector_set.save(folder)
    write_json(
        folder / "verdict.json",
        replace(stored.verdict, plans=plans, covers=covers, vectors=vector_set.weights.digest).to_json(),
    )
    return folder


def picture(seed=0, size=(280, 200)):
    blocks = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def data_url(image):
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def user_message(text, *images):
    shown = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *shown]}
