"""The version that an alias stands for, kept up to date while it is served."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from csteer.errors import UserError
from csteer.registry.versions import open_vectors, pinned
from csteer.steered import SteeredModel

POLL_SECONDS, RETRY_SECONDS = 2, 20
logger = logging.getLogger("csteer.serve")


class Following:
    def __init__(self, vectors: str, changes: dict[str, str]) -> None:
        """`changes` are those of `SteeredModel.of`."""
        self._vectors, self._changes, self._root = vectors, changes, Path.cwd()
        self.model = self._load(pinned(vectors, self._root), None)

    def refresh(self) -> None:
        """The new version takes over once it is ready. Requests under way keep the one that they began with."""
        if (version := pinned(self._vectors, self._root)) != self.model.version:
            self.model = self._load(version, self.model)
            logger.info("%s is now %s", self._vectors, version)

    @contextmanager
    def polling(self) -> Iterator[None]:
        stopped = threading.Event()
        if self._vectors != self.model.version:
            threading.Thread(target=self._poll, args=[stopped], name="csteer-alias", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _poll(self, stopped: threading.Event) -> None:
        pause = POLL_SECONDS
        while not stopped.wait(pause):
            try:
                self.refresh()
                pause = POLL_SECONDS
            except Exception as error:  # whatever went wrong, the version in hand still works
                logger.warning("still serving %s: %s", self.model.version, error, exc_info=type(error) is not UserError)
                pause = RETRY_SECONDS

    def _load(self, version: str, before: SteeredModel | None) -> SteeredModel:
        model = SteeredModel.of(open_vectors(version, self._root), **self._changes)
        model.make_ready(before)
        return model
