"""One build's settings, resolved: the model's commit, the dtype, the prompts and the data."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from csteer.datasets import load_items
from csteer.datasets.records import item_files
from csteer.datasets.request import ROLES, Request, Role, Survey
from csteer.designs import Design, design_named
from csteer.files import digest, read_checked, write_checked
from csteer.items.item import Item, Kind
from csteer.judge import CountedJudge, Judge, Tally
from csteer.judge.offline import OfflineJudge
from csteer.judge.settings import JudgeSettings
from csteer.models.checkpoint import Checkpoint, inspect_checkpoint
from csteer.models.query import QUERY_PROMPTS
from csteer.models.settings import ModelSettings
from csteer.pictures.render import render
from csteer.pictures.view import View
from csteer.prompts import Prompts, load_prompts
from csteer.tasks.config import Config, make_config, read_params, with_overrides
from csteer.tasks.progress import Listener, progress_bar
from csteer.tasks.shards import Job, Setup, ShardRunner, installed_libraries, local_runner, run_shards
from csteer.tasks.workspace import Workspace

P = ParamSpec("P")


def open_judge(settings: JudgeSettings, prompts: Prompts, default_cache: Path) -> Judge:
    """`default_cache` is the SQLite file for replies where the user has named no database."""
    if settings.kind == "offline":
        return OfflineJudge()
    from csteer.judge.remote import RemoteJudge  # openai and sqlalchemy take a second to import

    return RemoteJudge(settings, prompts, default_cache)


class Build:
    def __init__(self, workspace: Workspace, config: Config, prompts: Prompts | None = None) -> None:
        self.workspace, self.config = workspace, config
        self.prompts = prompts or load_prompts(workspace.prompts)
        self.scratch = workspace.work  # holds finished stages and shards
        self.runner: ShardRunner = local_runner(workspace.work / "prefixes")
        self.listener: Listener | None = None
        self.surveys = {role: Survey() for role in ROLES}  # filled in as `items` reads
        self.tally = Tally()
        self._items: dict[Role, list[Item]] = {}

    @classmethod
    def open(
        cls, params: Path | str = "params.yaml", overrides: Sequence[str] = (), must_exist: bool = True
    ) -> "Build":
        """The folder of `params` is the workspace."""
        path = Path(params).absolute()
        origin = f"{path.name} with its overrides" if overrides else path.name
        given = read_params(path) if must_exist or path.exists() else {}
        config = make_config(with_overrides(given, overrides), origin)
        return cls(Workspace(path.parent), config, None if given else load_prompts())

    def changed(self, config: Config, prompts: Prompts | None = None) -> "Build":
        other = Build(self.workspace, config, prompts or self.prompts)
        other.runner, other.listener, other.tally = self.runner, self.listener, self.tally
        return other

    @property
    def published(self) -> list[Path]:
        """Where else finished stages may lie. A build with a scratch space of its own starts from nothing."""
        return [self.workspace.root / "data"] if self.scratch == self.workspace.work else []

    @property
    def design(self) -> Design:
        return design_named(self.config.vectorize.design, self.config.vectorize.region_tokens)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        folder = self.workspace.locate(self.config.model.id)
        return inspect_checkpoint(replace(self.config.model, id=str(folder)) if folder.is_dir() else self.config.model)

    @cached_property
    def setup(self) -> Setup:
        model = self.checkpoint.settings
        model = replace(model, dtype=self._fastest_dtype(model) if model.dtype == "auto" else model.dtype)
        prompts = {name: self.prompts[name] for name in QUERY_PROMPTS}
        return Setup(model, self.config.marks, prompts, installed_libraries())

    def resolved_params(self) -> dict[str, Any]:
        model = replace(self.setup.model, id=self.config.model.id)
        return self.config.model_copy(update={"model": model}).model_dump(mode="json")

    def items(self, role: Role, download: bool = True) -> list[Item]:
        if role not in self._items:
            source = getattr(self.config, role)
            prefer: Kind = "open" if role == "sample" and not self.design.fit else "choices"
            path = self.workspace.locate(source.path) if source.path else None
            scratch = self.workspace.work / "datasets"
            request = Request(role, scratch, path, source.most, self.config.seed, source.questions, prefer, download)
            request = replace(request, spares_half=source.size == "auto")
            shows_plain = role == "evaluate" or self.design.shows_plain
            items = load_items(source.dataset, replace(request, survey=self.surveys[role], shows_plain=shows_plain))
            self.workspace.refuse_outputs(
                {*filter(None, [path]), *(file for item in items for file in item_files(item))}
            )
            self._items[role] = items
        return self._items[role]

    def show(self, item: Item) -> View:
        return render(item, self.config.marks, self.checkpoint.family.seen_size, self.config.model.frames)

    @contextmanager
    def judge(self, settings: JudgeSettings) -> Iterator[CountedJudge]:
        with self.tally.counting(), closing(open_judge(settings, self.prompts, self.workspace.judge_cache)) as judge:
            yield CountedJudge(judge, self.tally)

    def progress(self, label: str, total: int, unit: str) -> Any:
        return progress_bar(label, total, self.listener, unit)

    def job(
        self, function: Callable[Concatenate[Any, Any, P], bytes], items: Sequence[Item], *_: P.args, **named: P.kwargs
    ) -> Job:
        """`function` is one of JOBS, and its arguments go by name."""
        return Job(str(function), self.setup, items, named)

    def run(self, jobs: Sequence[Job], label: str | None = None) -> Iterator[bytes]:
        """With a label, shows a progress bar."""
        results = run_shards(jobs, self.scratch / "shards", self.runner)
        if label is None:
            yield from results
            return
        with self.progress(label, sum(len(job.items) for job in jobs), "questions") as step:
            for job, result in zip(jobs, results, strict=True):
                step(len(job.items))
                yield result

    def _fastest_dtype(self, model: ModelSettings) -> Any:
        """Remembered per machine, so that a build with nothing to do need not import torch."""
        driver = [file.read_text() for file in Path("/proc/driver/nvidia").glob("version")]
        machine = [platform.node(), driver, os.environ.get("CUDA_VISIBLE_DEVICES"), version("torch"), model.device]
        memo = self.workspace.work / "dtypes" / digest(machine)
        if (dtype := read_checked(memo)) is None:
            from csteer.models.loading import fastest_dtype, pick_device

            write_checked(memo, dtype := fastest_dtype(pick_device(model.device)).encode())
        return dtype.decode()
