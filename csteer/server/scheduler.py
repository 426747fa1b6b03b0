"""The one thread that runs the model. Requests wait in line, and join the running batch between rounds."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from csteer.errors import UserError
from csteer.questions import Question
from csteer.steered import Reply, SteeredModel

BATCH = 16
BATCH_TOKENS = 32_768  # no request joins a batch whose prompts are longer than this together
# A new round reads the running rows' text again, at about this many tokens for the cost of one decoding step.
TOKENS_PER_STEP = 8

Event = str | Reply | Exception  # more text, the finished reply, or why there is none
logger = logging.getLogger("csteer.serve")


@dataclass(eq=False)
class Job:
    model: SteeredModel
    question: Question
    tell: Callable[[Event], None]
    left: threading.Event  # the client is gone
    told: int = 0  # characters

    def tell_text(self, text: str) -> None:
        if len(text) > self.told:
            self.tell(text[self.told :])
            self.told = len(text)


class Scheduler:
    def __init__(self) -> None:
        self._waiting: deque[Job] = deque()
        self._running: dict[Reply, Job] = {}
        self._changed, self._closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, name="csteer-model", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting = deque(other for other in [*self._waiting, job] if not other.left.is_set())
            self._changed.notify()

    def load(self) -> dict[str, int]:
        return {"running": len(self._running), "waiting": len(self._waiting)}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._waiting or self._running)
                if self._closed:
                    return
            self._admit()
            self._run_round()

    def _admit(self) -> None:
        for _ in range(BATCH):  # a flood of bad requests must not hold up the running ones
            with self._changed:
                if not (self._waiting and self._has_room()):
                    return
                job = self._waiting.popleft()
            try:
                if not job.left.is_set():
                    self._running[job.model.begin(job.question)] = job
            except Exception as error:
                _fail([job], error)

    def _has_room(self) -> bool:
        going = [reply for reply, job in self._running.items() if not job.left.is_set()]
        return len(going) < BATCH and sum(reply.prompt_tokens for reply in going) < BATCH_TOKENS

    def _run_round(self) -> None:
        # There are two models while the alias moves. Choices go first and apart, so that they cannot fail the rest.
        groups: dict[tuple[SteeredModel, bool], list[Reply]] = {}
        for reply, job in sorted(self._running.items(), key=lambda running: not running[0].asked.choices):
            if not job.left.is_set():
                groups.setdefault((job.model, bool(reply.asked.choices)), []).append(reply)
        for (model, _), replies in groups.items():
            try:
                self._advance(model, replies)
            except Exception as error:
                _fail([self._running.pop(reply) for reply in replies if reply in self._running], error)
        self._running = {reply: job for reply, job in self._running.items() if not job.left.is_set()}

    def _advance(self, model: SteeredModel, replies: list[Reply]) -> None:
        read_again = sum(reply.prompt_tokens - len(reply.row.prefix.tokens) + len(reply.tokens) for reply in replies)
        may_pause_at = {reply: len(reply.tokens) + read_again // TOKENS_PER_STEP for reply in replies}
        in_round = set(replies)

        def go_on(reply: Reply) -> bool:
            job = self._running[reply]
            job.tell_text(reply.settled)
            others_wait = (self._waiting and self._has_room()) or not in_round.issuperset(self._running)
            return not job.left.is_set() and not (others_wait and len(reply.tokens) >= may_pause_at[reply])

        def finish(reply: Reply) -> None:
            job = self._running.pop(reply)
            job.tell_text(str(reply.answer))
            job.tell(reply)

        model.advance(replies, go_on, finish)


def _fail(jobs: list[Job], error: Exception) -> None:
    if not isinstance(error, UserError):
        logger.error("a request failed", exc_info=error)
    for job in jobs:
        # A fresh error, since a traceback would keep the request's pictures in memory.
        job.tell(UserError(str(error)) if isinstance(error, UserError) else RuntimeError(type(error).__name__))
