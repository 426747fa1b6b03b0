"""Model work in fixed shards. A finished shard is kept under a hash of all that went into it, and never run again."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from csteer.datasets.records import item_to_record
from csteer.errors import UserError
from csteer.files import code_digest, content_digest, digest, read_checked, write_checked
from csteer.items.item import Item, grouped
from csteer.models.settings import ModelSettings
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import view_key
from csteer.prompts import Prompts
from csteer.tasks.progress import say

MOST_BYTES = 4 << 30


@dataclass(frozen=True)
class KeptPrefixes:
    """Plain files with no index, so that damage to one costs one look. Several processes may share the folder."""

    folder: Path
    made_by: str  # stands for the libraries

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            os.utime(self._file(key))
        return read_checked(self._file(key))

    def set(self, key: str, value: bytes) -> None:
        write_checked(self._file(key), value)
        with suppress(FileNotFoundError):  # another process is making room already
            files = {file: file.stat() for file in self.folder.glob("*.prefix")}
            excess = sum(status.st_size for status in files.values()) - MOST_BYTES
            for file in sorted(files, key=lambda file: files[file].st_mtime_ns):
                if excess > 0:
                    file.unlink()
                    excess -= files[file].st_size

    def _file(self, key: str) -> Path:
        return self.folder / f"{digest([key, self.made_by])}.prefix"


SHARD_PICTURES = 8
LIBRARIES = ("csteer", "torch", "torchvision", "transformers", "peft", "tokenizers", "pillow", "av", "numpy")


class _JobNames:
    def __getattr__(self, name: str) -> str:
        return name


# `JOBS.rollouts` is that function to mypy, and only its name at run time, because its module imports torch.
if TYPE_CHECKING:
    import csteer.worker.jobs as JOBS
else:
    JOBS = _JobNames()


@dataclass(frozen=True)
class Setup:
    """How the model is shown an Item."""

    model: ModelSettings  # resolved
    marks: MarkStyle
    prompts: Prompts
    libraries: Mapping[str, str]

    def identity(self) -> list[Any]:
        """The revision stands for the model, so that a folder may move."""
        return [replace(self.model, id="", device=""), self.marks, self.prompts]


@dataclass(frozen=True)
class Job:
    function: str  # in csteer.worker.jobs, which only the process that does the work imports
    setup: Setup
    items: Sequence[Item]
    arguments: Mapping[str, Any]
    code: str = field(default_factory=lambda: code_digest(__name__))  # this module imports the jobs

    @property
    def key(self) -> str:
        """With the libraries, so that no stage mixes two versions' shards. A finished stage outlives an upgrade."""
        how = [self.setup.identity(), self.setup.libraries, self.code]
        return digest([self.function, how, items_digest(self.items), self.arguments])

    def run(self, prefixes: Path | None) -> bytes:
        from torch import OutOfMemoryError

        from csteer.worker import jobs
        from csteer.worker.asker import Asker

        _check_libraries(self.setup.libraries)
        if self.code != code_digest(__name__):
            raise UserError("a worker has other code of csteer's than this machine; install the same on both")
        store = KeptPrefixes(prefixes, digest(self.setup.libraries)) if prefixes else None
        asker = Asker(_engine(self.setup.model, store), self.setup.marks, self.setup.prompts)
        try:
            return bytes(getattr(jobs, self.function)(asker, self.items, **self.arguments))
        except OutOfMemoryError as error:
            raise UserError("the GPU is out of memory; lower model.max_pixels or model.frames") from error


# Yields each job's place and result, in any order.
ShardRunner = Callable[[Sequence[Job]], Iterator[tuple[int, bytes]]]


def local_runner(prefixes: Path | None) -> ShardRunner:
    name_device = cache(lambda model: say(f"The model runs on {device_in_words(model)}"))

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, bytes]]:
        for place, job in enumerate(jobs):
            name_device(job.setup.model)
            yield place, job.run(prefixes)

    return run


def device_in_words(model: ModelSettings) -> str:
    import torch

    from csteer.models.loading import describe_hardware, pick_device

    device = pick_device(model.device)
    words = f"{device} ({describe_hardware(device)}), in {model.dtype}"
    if device.type == "cpu" and model.device != "cpu" and torch.cuda.device_count():
        return f"{words}, since torch {torch.__version__} cannot use the GPU here; update its driver, or change torch"
    return words


def run_shards(jobs: Sequence[Job], folder: Path, runner: ShardRunner) -> Iterator[bytes]:
    """Each job's result, in order, as soon as it is there."""
    files = [folder / job.key for job in jobs]
    missing = [place for place, file in enumerate(files) if read_checked(file) is None]
    arriving = runner([jobs[place] for place in missing])
    for file in files:
        while (result := read_checked(file)) is None:
            place, arrived = next(arriving)
            write_checked(files[missing[place]], arrived)
        yield result


def by_picture(items: Sequence[Item], key: Callable[[Item], Hashable] = lambda item: item.media) -> list[list[Item]]:
    return list(grouped(items, key).values())


def in_shards(items: Sequence[Item]) -> list[list[Item]]:
    """By marked picture, since a shard holds the prefix of each in memory."""
    views = by_picture(items, view_key)
    starts = range(0, len(views), SHARD_PICTURES)
    return [[item for view in views[start : start + SHARD_PICTURES] for item in view] for start in starts]


def items_digest(items: Sequence[Item]) -> str:
    return digest([item_to_record(item, content_digest) for item in items])


@cache
def installed_libraries() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _check_libraries(wanted: Mapping[str, str]) -> None:
    """A version's provenance names the driver's libraries. Its build of torch (`+cpu`) may differ from a worker's."""
    for name, here in installed_libraries().items():
        if here.partition("+")[0] != wanted[name].partition("+")[0]:
            raise UserError(f"a worker has {name} {here} and this machine {wanted[name]}; install the same on both")


@lru_cache(maxsize=1)
def _engine(settings: ModelSettings, store: KeptPrefixes | None) -> Any:
    from csteer.models.engine import Engine

    return Engine.load(settings, store)
