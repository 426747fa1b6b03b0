"""Checks the model's config, the data and the judge before any long work, and says what a build would do."""

from typing import Any

from PIL import Image

from csteer.datasets import dataset_named
from csteer.datasets.request import ROLES, NeedsDownload, Role
from csteer.errors import UserError
from csteer.items.item import Item, Kind
from csteer.models.families.family import NO_ADAPTER, NO_LAYOUT
from csteer.models.settings import SPREAD
from csteer.pictures.identity import all_content_ids
from csteer.pictures.render import frames_cited_by
from csteer.pictures.view import View
from csteer.plan import check_layers, site_groups
from csteer.tasks.build import Build
from csteer.tasks.fit import BATCH, FEWEST_AUTO_STEPS
from csteer.tasks.guards import guard_items, held_out
from csteer.tasks.rivals import RATES
from csteer.tasks.shards import by_picture, device_in_words
from csteer.tasks.stages.evaluate import grid_for, require_regions
from csteer.teacher import REGIONS_A_PICTURE
from csteer.verdict.trial import by_kind, split_items

TEST_ARMS = 7  # of an open question at most: plain, steered, three controls, and the first two with the labels moved


def preflight(build: Build, download: bool = True, call_judges: bool = True) -> dict[str, Any]:
    config, checkpoint = build.config, build.checkpoint
    _check_layers(build, "vectorize")
    if build.design.points and not checkpoint.family.knows_layout:
        raise UserError(NO_LAYOUT)
    if "lora" in config.evaluate.rivals and not checkpoint.family.has_fast_engine:
        raise UserError(NO_ADAPTER)
    if config.model.device == SPREAD and (build.design.points or "lora" in config.evaluate.rivals):
        raise UserError("`pointed` and the rival lora are fitted on one device; set model.device to auto or cuda:N")
    if not checkpoint.downloaded:
        from csteer.models.loading import load_chat, load_config

        load_chat(checkpoint.settings, load_config(checkpoint.settings))  # refuses before any data is fetched too
    downloads = [] if checkpoint.downloaded else [f"the weights of {config.model.id}"]
    sample, evaluation = (_items(build, role, download, downloads) for role in ROLES)
    revision = checkpoint.settings.revision
    outlook: dict[str, Any] = {"model": config.model.id, "revision": revision, "downloads": downloads}

    if sample is None:  # not downloaded yet; the hub's training sets have one Item a picture
        rolled_out = config.sample.most and config.sample.most * bool(build.design.reads)
    else:
        _check_context(build, sample, config.rollout.max_tokens)
        rolled_out = sum(map(build.design.rolls_out, sample))
        outlook["sample"] = {"pictures": len(by_picture(sample)), "questions": len(sample)}
    rollouts = None if rolled_out is None else rolled_out * config.rollout.count
    rollouts = 0 if build.design.has_teacher else rollouts  # a teacher's answers go to no judge
    rewrites = rollouts if build.design.reads == "rewrite" else 0
    if evaluation is None:  # not downloaded yet, but choice questions need no judge
        gradings = 0 if dataset_named(config.evaluate.dataset).only_choices else None
    else:
        gradings = _check_evaluation(build, sample or [], evaluation, outlook)
    for_guards = _check_guards(build, sample or [], download, downloads)
    gradings = None if gradings is None or for_guards is None else gradings + for_guards

    calls = [(config.judge, rollouts), (config.rewrite, rewrites), (config.judge, gradings)]
    paid = [(settings, count) for settings, count in calls if settings.kind == "openai" and count != 0]
    for settings in dict.fromkeys(settings for settings, _ in paid if call_judges):
        with build.judge(settings) as judge:
            judge.check()
    counts = [count for _, count in paid]
    most = None if None in counts else sum(filter(None, counts))
    return outlook | {"design": config.vectorize.design, "rollouts": rollouts, "judge_calls": most}


def check_evaluation_settings(build: Build) -> None:
    items = build.items("evaluate")
    _check_layers(build, "evaluate")
    for kind in by_kind(items):
        site_groups(build.config.evaluate.mode, kind)
    _check_context(build, items, build.config.evaluate.max_tokens)


def tuning_arms(build: Build, kind: Kind) -> int:
    """At most, for a dev question."""
    if build.design.fit:
        return 1 + len(build.config.evaluate.strengths)
    return sum(1 + len(cells) for cells in grid_for(build, None, kind))


def _check_context(build: Build, items: list[Item], max_tokens: int) -> None:
    for item in items:
        pictures = len(item.images) or len(frames_cited_by(item))
        try:
            build.checkpoint.context.check(item.question, item.choices, pictures, 0 if item.choices else max_tokens)
        except UserError as error:
            raise UserError(f"item {item.id}: {error}") from error


def _check_guards(build: Build, sample: list[Item], download: bool, downloads: list[str]) -> int | None:
    """Returns how many answers the judge grades at most, if that is known."""
    gradings, missing = 0, []
    for guard in build.config.evaluate.guards:
        try:
            items = held_out(guard, guard_items(build, guard, download), all_content_ids(sample))
            gradings += 2 * sum(item.kind == "open" for item in items)
        except NeedsDownload as needed:
            missing.append(str(needed))
    downloads += missing
    return None if missing else gradings


def _check_layers(build: Build, section: str) -> None:
    if isinstance(layers := getattr(build.config, section).layers, list):
        check_layers(layers, build.checkpoint.layers, f"{section}.layers")


def _items(build: Build, role: Role, download: bool, downloads: list[str]) -> list[Item] | None:
    try:
        return build.items(role, download)
    except NeedsDownload as needed:
        downloads.append(str(needed))
        return None


def _check_evaluation(build: Build, sample: list[Item], items: list[Item], outlook: dict[str, Any]) -> int:
    """Returns how many answers the judge grades at most."""
    settings = build.config.evaluate
    if len({item.modality for item in sample + items}) > 1:
        raise UserError("vectors are kept per modality, so sample and evaluation must both be images or both be videos")
    check_evaluation_settings(build)
    if build.design.points:
        require_regions(items)
    split = split_items(items, all_content_ids(sample))
    outlook["evaluate"] = {"dev": len(split.dev), "test": len(split.test), "dropped": split.dropped}
    dev, test = (len(by_kind(side).get("open", ())) for side in (split.dev, split.test))
    arms, for_lora = tuning_arms(build, "open"), dev * len(RATES) * ("lora" in settings.rivals)
    return (
        dev * arms
        + test * (TEST_ARMS + len(settings.rivals))
        + for_lora
        + settings.paper_protocol * (dev + test) * arms
    )


ROW_TOKENS = 16  # about what a choice question adds to a tree in which rows share their starts
GENERAL_LOOKS, GENERAL_ROWS = 64, 500  # about what the guard `general` takes
FIT_PASSES = 3  # forward, backward, and the held-back loss


def estimate(build: Build, outlook: dict[str, Any]) -> dict[str, Any]:
    """`outlook` is from `preflight`. The time is that of a first build, without the judge's."""
    from csteer.models.costs import estimate_costs

    config, has_data = build.config, "sample" in outlook and "evaluate" in outlook
    view = build.show(build.items("sample")[0]) if has_data else View((Image.new("RGB", (1024, 768)),), marked=False)
    costs, seconds = estimate_costs(build.setup.model, view), None
    if has_data:
        looks = outlook["sample"]["pictures"] * (1 + REGIONS_A_PICTURE * build.design.has_teacher)
        looks += len(by_picture(build.items("evaluate"))) + GENERAL_LOOKS
        seconds = round(looks * costs.look_seconds + _text_tokens(build, outlook) * costs.token_seconds)
    return {
        "device": "Ray's workers" if config.workers.ray else device_in_words(build.setup.model),
        "engine": f"plain, because {costs.plain_because}" if costs.plain_because else "fast",
        "tokens_a_picture": costs.tokens_a_picture,
        "memory_bytes": costs.memory_bytes + costs.fit_bytes * bool(build.design.fit),
        "device_bytes": costs.device_bytes,
        "seconds": seconds,
    }


def _text_tokens(build: Build, outlook: dict[str, Any]) -> float:
    config, questions = build.config, outlook["sample"]["questions"]
    rollouts = outlook["rollouts"] * config.rollout.max_tokens
    if not build.design.fit:
        vectors = 2 * (rollouts or questions * ROW_TOKENS)
    elif config.vectorize.steps == "auto":
        sides = max(FEWEST_AUTO_STEPS * BATCH, questions * (build.design.fit.passes or 1))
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
    return float(rollouts + vectors + evaluation + GENERAL_ROWS * ROW_TOKENS)
