"""The version that an alias stands for, kept up to date while it is served."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from pathlib import Path

from csteer.errors import UserError
from csteer.registry.versions import open_vectors
from csteer.steered import SteeredModel
from csteer.vectors import VectorSet

POLL_SECONDS, RETRY_SECONDS = 2, 20
logger = logging.getLogger("csteer.serve")


class Following:
    def __init__(self, vectors: str, changes: dict[str, str]) -> None:
        """`changes` are those of `SteeredModel.of`."""
        self._vectors, self._changes, self._root = vectors, changes, Path.cwd()
        self._held: tuple[str, int] | None = None
        if vectors.startswith("models:"):
            from csteer.registry.store import open_registry  # mlflow takes seconds to import

            with open_registry(self._root) as self._registry:
                self.refresh()
        else:
            self.model = self._ready(open_vectors(vectors))

    def refresh(self) -> None:
        """The new version takes over once it is ready. Requests under way keep the one that they began with."""
        from csteer.registry.connection import explaining_mlflow

        with explaining_mlflow(self._root):
            version = self._registry.resolve(self._vectors)
            # With the time, since a deleted model's numbers are given out again.
            if (found := (version.version, version.creation_timestamp)) != self._held:
                self.model = self._ready(self._registry.open(version))
                self._held = found
                logger.info("%s is now %s", self._vectors, self.model.version)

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

    def _ready(self, vector_set: VectorSet) -> SteeredModel:
        model = SteeredModel.of(vector_set, **self._changes)
        # On a thread that ends. Each that has used torch keeps OpenMP workers, and once those outnumber the cores
        # they all sleep between operations, which doubles the time of a decoding step.
        with ThreadPool(1) as passing:
            passing.apply(model.make_ready, [self.model if self._held else None])
        return model
