"""Where things lie in a workspace."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout

from csteer.errors import UserError
from csteer.items.forms import local_path

SCRATCH = ("datasets", "outcomes", "prefixes", "shards", "stages")
OUTPUTS = {  # under data/, by stage
    "sample": "samples",
    "rollout": "rollouts.jsonl",
    "score": "scores.jsonl",
    "filter": "kept.jsonl",
    "rewrite": "rewrites.jsonl",
    "vectorize": "vectors",
    "evaluate": "evaluation",
}


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def work(self) -> Path:
        """Scratch space: all of it can be computed again."""
        return self.root / "work"

    @property
    def judge_cache(self) -> Path:
        """Outside `work`, because replies are paid for."""
        return self.root / "judge-cache.db"

    @property
    def prompts(self) -> Path:
        return self.root / "prompts"

    def refuse_outputs(self, paths: Iterable[Path]) -> None:
        """A build replaces its outputs, so no data of the user's may lie there."""
        outputs = [(self.root / "data" / name).resolve() for name in OUTPUTS.values()]
        for path in paths:
            if any(map(path.resolve().is_relative_to, outputs)):
                raise UserError(f"{path} lies where csteer writes its own output; move it to another folder")

    def locate(self, path: str) -> Path:
        return local_path(os.path.expanduser(path), self.root)

    def lock(self, name: str) -> FileLock:
        return FileLock(self._locks / f"{name}.lock")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Any number of commands may hold this at once; `clean` refuses while one does."""
        with self._use_lock().read_lock():
            yield

    def clean(self) -> int:
        """Empties the scratch space, and returns the bytes freed."""
        try:
            with self._use_lock().write_lock(blocking=False):
                doomed = [entry for name in SCRATCH for entry in (self.work / name).glob("*")]
                freed = sum(
                    file.stat().st_size for entry in doomed for file in [entry, *entry.rglob("*")] if file.is_file()
                )
                for entry in doomed:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                return freed
        except Timeout:
            raise UserError("a build is running in this workspace; clean when it has ended") from None

    def _use_lock(self) -> ReadWriteLock:
        file = self._locks / "in-use.db"
        with suppress(FileNotFoundError):
            os.truncate(file, 0)  # SQLite only locks it, and would refuse any stray content
        return ReadWriteLock(file, is_singleton=False)

    @property
    def _locks(self) -> Path:
        (folder := self.work / "locks").mkdir(parents=True, exist_ok=True)
        return folder
