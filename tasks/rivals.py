"""What a user would do instead of steering, asked the test questions. Rivals are reported, and gate nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

import safetensors.numpy

from csteer.designs import Pairing, Recipe
from csteer.items.item import Item
from csteer.pictures.crop import lone_region
from csteer.tasks.asking import outcomes_of
from csteer.tasks.build import Build
from csteer.tasks.fit import planned_batches, run_fit
from csteer.tasks.progress import say
from csteer.tasks.shards import JOBS, by_picture
from csteer.verdict.arms import Arm, Outcome, scores_by_arm
from csteer.verdict.record import Rival
from csteer.verdict.split import Split
from csteer.verdict.summary import rival_against
from csteer.verdict.trial import Trial

RATES = (1e-3, 3e-4, 3e-3)  # without dev questions, the first is taken
TRIAL_SHARE = 1 / 4  # of the steps: a short fit at every rate, from which dev picks one
TRIAL_PICTURES = 24  # of dev
T = TypeVar("T")


@dataclass(frozen=True)
class RivalRun:
    outcomes: list[Outcome]
    cost: str
    files: dict[str, bytes] = field(default_factory=dict)
    on_dev: list[Outcome] = field(default_factory=list)

    @property
    def unscored(self) -> int:
        return sum(outcome.score is None for outcome in self.outcomes + self.on_dev)


def against_steering(runs: Mapping[str, RivalRun], trial: Trial, split: Split) -> dict[str, Rival]:
    steered, rivals = scores_by_arm(trial.outcomes)["steered"], {}
    for name, run in runs.items():
        if (scores := scores_by_arm(run.outcomes).get(name, {})).keys() & steered.keys():
            rivals[name] = replace(rival_against(scores, steered, split, run.cost), unscored=run.unscored)
        else:
            why = "none of its answers was graded" if run.outcomes else "it can be asked none of the test questions"
            say(f"The rival {name} is left out: {why}.")
    return rivals


def on_crops(build: Build, items: Sequence[Item]) -> list[Outcome]:
    most = build.config.evaluate.max_tokens
    return outcomes_of(build, items, [Arm("crop")], lambda shard: build.job(JOBS.crop_answers, shard, max_tokens=most))


def run_crop(build: Build, split: Split) -> RivalRun:
    items = [item for item in split.test if lone_region(item)]
    looks = len({(item.media, repr(lone_region(item))) for item in items})
    cost = f"no fit, but a look at each region: {looks} looks for {len(by_picture(items))} pictures"
    return RivalRun(on_crops(build, items), cost)


def mean_scores(candidates: Mapping[T, Sequence[Outcome]]) -> dict[T, float]:
    """On the questions that have a score for every candidate. Where there are none, nothing can be compared."""
    ungraded = {outcome.item for outcomes in candidates.values() for outcome in outcomes if outcome.score is None}
    scores = {name: [o.score or 0.0 for o in own if o.item not in ungraded] for name, own in candidates.items()}
    return {name: fmean(own) for name, own in scores.items() if own}


def run_lora(build: Build, split: Split, sample: Sequence[Item], pairing: Pairing) -> RivalRun:
    """As many steps as the design's own fit would take, on the same Pairs."""
    batches = planned_batches(build, sample, pairing)
    dev = [item for picture in by_picture(split.dev)[:TRIAL_PICTURES] for item in picture]
    trial_steps = math.ceil(len(batches) * TRIAL_SHARE)

    def on_dev(rate: float) -> list[Outcome]:
        return _ask(build, dev, _fit(build, batches[:trial_steps], pairing, rate))

    answers = {rate: on_dev(rate) for rate in RATES if dev}
    tried = mean_scores(answers)
    rate = max(tried, key=tried.__getitem__, default=RATES[0])
    state = _fit(build, batches, pairing, rate)
    adapter = _adapter(state)
    files = {
        "adapter_config.json": state["config"].tobytes(),
        "adapter_model.safetensors": safetensors.numpy.save(adapter, {"format": "pt"}),
    }
    numbers = sum(array.size for array in adapter.values())
    trials = ", ".join(f"{score:.1%} at {each:g}" for each, score in sorted(tried.items()))
    chosen = f" (short fits on dev: {trials})" if tried else ""
    cost = f"{numbers:,} numbers fitted in {len(batches)} steps at a rate of {rate:g}{chosen}"
    return RivalRun(_ask(build, split.test, state), cost, files, [o for own in answers.values() for o in own])


def _fit(build: Build, batches: Sequence[Sequence[Item]], pairing: Pairing, rate: float) -> dict[str, Any]:
    recipe = Recipe(None, (), rate, len(batches), build.config.seed)
    return run_fit(build, f"evaluate: lora at {rate:g}", recipe, pairing, batches)[0].tensors


def _ask(build: Build, items: Sequence[Item], state: dict[str, Any]) -> list[Outcome]:
    adapter, most = _adapter(state), build.config.evaluate.max_tokens
    return outcomes_of(
        build, items, [Arm("lora")], lambda shard: build.job(JOBS.lora_answers, shard, adapter=adapter, max_tokens=most)
    )


def _adapter(state: dict[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in state.items() if name.endswith(".weight")}
