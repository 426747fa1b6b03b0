"""For a dry run: which engine would run, and about how much memory and time a build would take here."""

from typing import Any

from PIL import Image

from csteer.pictures.render import render
from csteer.pictures.view import View
from csteer.tasks.build import Build
from csteer.tasks.fit import BATCH, FEWEST_AUTO_STEPS, POINTED_PASSES
from csteer.tasks.preflight import TEST_ARMS, tuning_arms
from csteer.tasks.shards import by_picture
from csteer.verdict.trial import by_kind

ROW_TOKENS = 16  # about what a choice question adds to a tree in which rows share their starts
FIT_PASSES = 3  # forward, backward, and the held-back loss


def estimate(build: Build, outlook: dict[str, Any]) -> dict[str, Any]:
    """`outlook` is from `preflight`. The time is that of a first build, without the judge's."""
    from csteer.models.costs import estimate_costs

    config, has_data = build.config, "sample" in outlook and "evaluate" in outlook
    if has_data:
        view = render(build.items("sample")[0], config.marks, build.checkpoint.family.seen_size, config.model.frames)
    else:
        view = View((Image.new("RGB", (1024, 768)),), marked=False)
    costs, seconds = estimate_costs(build.setup.model, view), None
    if has_data:
        looks = len(by_picture(build.items("sample"))) + len(by_picture(build.items("evaluate")))
        seconds = round(looks * costs.look_seconds + _text_tokens(build, outlook) * costs.token_seconds)
    return {
        "engine": f"plain, because {costs.plain_because}" if costs.plain_because else "fast",
        "tokens_a_picture": costs.tokens_a_picture,
        "memory_bytes": costs.memory_bytes,
        "seconds": seconds,
    }


def _text_tokens(build: Build, outlook: dict[str, Any]) -> float:
    config, questions = build.config, outlook["sample"]["questions"]
    rollouts = outlook["rollouts"] * config.rollout.max_tokens
    if not build.design.is_fitted:
        vectors = 2 * (rollouts or questions * ROW_TOKENS)
    elif config.vectorize.steps == "auto":
        sides = max(FEWEST_AUTO_STEPS * BATCH, questions * (POINTED_PASSES if build.design.points else 1))
        vectors = sides * ROW_TOKENS * FIT_PASSES
    else:
        vectors = config.vectorize.steps * BATCH * ROW_TOKENS * FIT_PASSES
    items, split = build.items("evaluate"), outlook["evaluate"]
    evaluation = sum(
        (split["dev"] * tuning_arms(build, kind) + split["test"] * TEST_ARMS)
        * (ROW_TOKENS + config.evaluate.max_tokens * (kind == "open"))
        * len(own)
        / len(items)
        for kind, own in by_kind(items).items()
    )
    return float(rollouts + vectors + evaluation)
