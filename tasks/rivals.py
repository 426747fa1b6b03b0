"""What a user would do instead of steering, asked the test questions. Rivals are reported, and gate nothing."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from csteer.designs import Pairing, Recipe
from csteer.items.item import Item
from csteer.pictures.render import lone_region
from csteer.tasks.asking import outcomes_of
from csteer.tasks.build import Build
from csteer.tasks.fit import planned_batches, run_fit
from csteer.tasks.progress import say
from csteer.tasks.shards import JOBS, by_picture, in_shards
from csteer.verdict.arms import Arm, Outcome, scores_by_arm
from csteer.verdict.record import Rival
from csteer.verdict.summary import asks_for_class, class_questions, rival_against
from csteer.verdict.trial import Split, Trial

RATES = (1e-3, 3e-4, 3e-3)  # without dev questions, the first is taken
TRIAL_SHARE = 1 / 4  # of the steps: a short fit at every rate, from which dev picks one
TRIAL_PICTURES = 24  # of dev
INVERSE_PENALTIES = (0.1, 0.01, 1.0)  # scikit-learn's C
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
    looks = len(set(map(_region_of, items)))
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


def run_classifier(build: Build, split: Split, sample: Sequence[Item]) -> RivalRun:
    """A logistic regression on the sample's labels, with the features and the penalty that do best on dev."""
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    training, dev, test = (_classifiable(items) for items in (class_questions(sample) or sample, split.dev, split.test))
    labels = [_class_of(item.answer) for item in training]
    if len(set(labels)) < 2 or not test:
        return RivalRun([], "")
    name = build.config.evaluate.encoder
    sources = {f"{name} on crops": str(folder) if (folder := build.workspace.locate(name)).is_dir() else name}
    if build.checkpoint.family.knows_layout:
        sources["the tower's pooled patches"] = ""
    fitted, on_dev = {}, {}
    for source, encoder in sources.items():
        examples, held_back = _features(build, training, encoder), _features(build, dev, encoder)
        for c in INVERSE_PENALTIES:
            model = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", max_iter=2000))
            fitted[source, c] = model.fit(examples, labels)
            on_dev[source, c] = _classified(model, dev, held_back)
    tried = mean_scores(on_dev)
    source, c = max(fitted, key=lambda candidate: tried.get(candidate, 0.0))
    best = [f"{max(tried[each, c] for c in INVERSE_PENALTIES):.1%} with {each}" for each in sources if tried]
    cost = f"fitted on {len(training):,} regions, with {source}" + (f" (on dev: {', '.join(best)})" if best else "")
    return RivalRun(_classified(fitted[source, c], test, _features(build, test, sources[source])), cost)


def _classifiable(items: Sequence[Item]) -> list[Item]:
    """Questions about one region that ask for its class or, where no class is known, that offer choices."""
    return [item for item in items if lone_region(item) and (asks_for_class(item) if item.names else item.choices)]


def _class_of(answer: str) -> str:
    return answer.casefold().rstrip(".")


def _features(build: Build, items: Sequence[Item], encoder: str) -> list[np.ndarray]:
    regions = {_region_of(item): item for item in items}
    jobs = [build.job(JOBS.region_features, shard, encoder=encoder) for shard in in_shards(list(regions.values()))]
    results = build.run(jobs, "evaluate: classifier")
    found = {name: row for result in results for name, row in safetensors.numpy.load(result).items()}
    return [found[regions[_region_of(item)].id] for item in items]


def _region_of(item: Item) -> Hashable:
    region = lone_region(item)
    return item.media, repr(region and replace(region, label=None))


def _classified(model: Any, items: Sequence[Item], features: Sequence[np.ndarray]) -> list[Outcome]:
    outcomes = []
    for item, shares in zip(items, model.predict_proba(features) if items else [], strict=True):
        share_of = dict(zip(model.classes_.tolist(), shares, strict=True))
        answer = max(item.choices or share_of, key=lambda choice: share_of.get(_class_of(choice), 0.0))
        outcomes.append(Outcome(item.id, "classifier", answer, float(_class_of(answer) == _class_of(item.answer))))
    return outcomes
