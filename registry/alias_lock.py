"""One mover of an alias at a time, across machines. MLflow has no lock and no compare-and-set, so tags stand in."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

PREFIX = "csteer.moving."
ABANDONED_AFTER = 60.0  # seconds; a move takes a few requests


@contextmanager
def alias_lock(client: MlflowClient, name: str) -> Iterator[None]:
    """Each writes its own tag and then reads all, so of two at once, at least one sees the other and steps back."""
    first_seen: dict[str, float] = {}
    while True:
        own = f"{PREFIX}{uuid.uuid4().hex}"
        client.set_registered_model_tag(name, own, "moving the champion")
        try:
            others = [tag for tag in client.get_registered_model(name).tags if tag.startswith(PREFIX) and tag != own]
            if not others:
                yield
                return
        finally:
            _remove(client, name, own)
        for tag in others:
            if time.monotonic() - first_seen.setdefault(tag, time.monotonic()) > ABANDONED_AFTER:
                _remove(client, name, tag)
        time.sleep(random.uniform(0.05, 0.5))


def _remove(client: MlflowClient, name: str, tag: str) -> None:
    with suppress(MlflowException):  # one that stays behind is removed by the next mover
        client.delete_registered_model_tag(name, tag)
