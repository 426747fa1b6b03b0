from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from csteer.datasets.records import read_items
from csteer.designs import Pairing
from csteer.errors import UserError
from csteer.files import content_digest, digest, read_jsonl, source_files
from csteer.items.item import Item
from csteer.pictures.identity import all_content_ids
from csteer.tasks.build import Build
from csteer.tasks.fit import fit_design
from csteer.tasks.shards import JOBS, by_picture, in_shards
from csteer.tasks.stage import MODEL, Counts, Inputs, Need, Stage, needs_judge, needs_setting
from csteer.vectors import Provenance, VectorSet
from csteer.weights import Weights


def vectorize(build: Build, inputs: Inputs, output: Path) -> Counts:
    config, design = build.config, build.config.vectorize.design
    sample = read_items(inputs["sample"])
    items, pairing = paired(build, sample, inputs)
    if not (pairs := len(pairing.pairs(items))):
        raise UserError(f"the {design} design made no Pairs: {build.design.if_no_pairs}")

    weights, how = (
        fit_design(build, items, pairing) if build.design.fit else _mean_difference(build, items, pairing, pairs)
    )
    if not all(np.isfinite(array).all() for array in weights.tensors.values()):
        raise UserError("the hidden states overflowed; set model.dtype to bfloat16 or float32")
    judged = not build.design.has_teacher and any(pairing.rollouts.get(item.id) for item in items)
    provenance = Provenance(
        design=design,
        model=replace(build.setup.model, id=config.model.id, device="auto"),
        marks=vars(config.marks),
        query_prompts=dict(build.setup.prompts),
        modality=sample[0].modality,
        data_size=len(by_picture(sample)[: config.vectorize.size]),
        pairs=pairs,
        judge=config.judge.name if judged else "none",
        rewriter=config.rewrite.name if judged and build.design.reads == "rewrite" else "none",
        prompt_hashes={name: digest(build.prompts[name]) for name in STAGE.prompts(build)},
        seed=config.seed,
        **how,
        code=digest(sorted(map(content_digest, source_files()))),
        libraries=dict(build.setup.libraries),
        sample_ids=sorted(all_content_ids(sample)),
    )
    if design == "random":
        weights = weights.randomized(config.seed + 1)
    VectorSet(weights, provenance).save(output)
    return Counts(pairs)


def paired(build: Build, sample: Sequence[Item], inputs: Inputs) -> tuple[list[Item], Pairing]:
    """The sample's Items that make Pairs, and what makes them."""
    settings, rollouts = build.config.vectorize, defaultdict(list)
    for row in read_jsonl(inputs[build.design.reads]) if build.design.reads else ():
        rollouts[row["item"]].append(row)
    pairing = Pairing(settings.design, rollouts, build.config.seed, settings.region_tokens)
    pictures = by_picture(sample)[: settings.size]
    return [item for picture in pictures for item in picture if pairing.pairs([item])], pairing


def _mean_difference(
    build: Build, items: Sequence[Item], pairing: Pairing, pairs: int
) -> tuple[Weights, dict[str, Any]]:
    position = build.config.vectorize.position
    jobs = [build.job(JOBS.difference_sum, s, pairing=pairing.only(s), position=position) for s in in_shards(items)]
    total: Any = np.float32(0)
    hardware = set()
    for shard in map(safetensors.numpy.load, build.run(jobs, "vectorize")):
        total = total + shard["sum"]
        hardware.add(shard["hardware"].tobytes().decode())
    return Weights({"vectors": total / np.float32(pairs)}), {
        "position": position,
        "hardware": ", ".join(sorted(hardware)),
    }


_NEEDS = (
    needs_setting("seed"),
    MODEL,
    Need(("model",), lambda build: build.config.model.id),  # the provenance names it, and the judges too
    needs_judge("judge", "score"),
    needs_judge("rewrite", "rewrite"),
    needs_setting("vectorize"),
)
STAGE = Stage("vectorize", "Pairs", ("sample", "rollout", "filter", "rewrite"), _NEEDS, vectorize)
