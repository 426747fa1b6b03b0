"""What a stage depends on. Its key and its entry in dvc.yaml are both made from these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from csteer.datasets.request import Role
from csteer.models.query import QUERY_PROMPTS
from csteer.tasks.build import Build
from csteer.tasks.shards import items_digest


@dataclass(frozen=True)
class Need:
    params: tuple[str, ...]  # the keys of params.yaml that decide it
    value: Callable[[Build], Any]  # what matters of them, resolved
    prompts: Callable[[Build], Sequence[str]] = lambda _: ()

    def identity(self, build: Build) -> Any:
        return [self.value(build), [build.prompts[name] for name in self.prompts(build)]]


MODEL = Need(("model", "marks"), lambda build: build.setup.identity(), lambda _: QUERY_PROMPTS)


def setting(name: str, but: Sequence[str] = ()) -> Need:
    return Need((name,), lambda build: build.config.model_dump(include={name}, exclude={name: set(but)}))


def items(role: Role) -> Need:
    return Need(("seed", role), lambda build: items_digest(build.items(role)))


def judge(section: str, *prompts: str) -> Need:
    """`rewrite` takes its defaults from `judge`."""
    return Need(
        ("judge", section),
        lambda build: getattr(build.config, section).identity(),
        lambda build: prompts if getattr(build.config, section).prompts_used else (),
    )
