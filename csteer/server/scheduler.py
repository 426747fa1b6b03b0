"""The one thread that runs the model. Requests are prepared on other threads, and join its batch between rounds."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from csteer.errors import UserError
from csteer.questions import Prepared, Question
from csteer.server.completions import Refusal, ServedAnswer
from csteer.steered import Reply, SteeredModel

BATCH = 16
BATCH_TOKENS = 32_768  # no request joins a batch whose prompts are longer than this together
# A new round reads the running rows' text again, at about this many tokens for the cost of one decoding step.
TOKENS_PER_STEP = 8
TURN_SECONDS = 0.5  # that choices are scored for before others get a round
LONG_TEXT = 1000  # characters of a question and its choices
PREPARING_THREADS = 2  # each may hold a whole decoded picture

Event = str | ServedAnswer | Exception  # more text, the finished reply, or why there is none
logger = logging.getLogger("csteer.serve")


@dataclass(eq=False)
class Ticket:
    model: SteeredModel
    question: Question
    tell: Callable[[Event], None]
    left: threading.Event  # the client is gone
    told: int = 0  # characters

    def tell_text(self, text: str) -> None:
        if len(text) > self.told:
            self.tell(text[self.told :])
            self.told = len(text)


class _AllLeft(Exception):
    """Nobody waits for the work in hand."""


class Scheduler:
    def __init__(self, queue: int) -> None:
        self._queue = queue
        self._open: set[Ticket] = set()  # those that hold a place in the queue
        self._ready: deque[tuple[Ticket, Prepared]] = deque()
        self._running: dict[Reply, Ticket] = {}
        self._in_hand: set[Reply] = set()  # a round that runs within their turn leaves them out
        self._changed, self._closed = threading.Condition(), False
        self._preparing = ThreadPoolExecutor(PREPARING_THREADS, "csteer-prepare")
        self._thread = threading.Thread(target=self._work, name="csteer-model", daemon=True)
        self._thread.start()

    def submit(self, ticket: Ticket) -> None:
        with self._changed:
            if sum(self.load().values()) >= self._queue:
                raise Refusal(429, "the queue is full; try again shortly")
            self._open.add(ticket)
        self._preparing.submit(self._prepare, ticket)

    def load(self) -> dict[str, int]:
        with self._changed:
            self._open = {ticket for ticket in self._open if not ticket.left.is_set()}
            self._ready = deque(ready for ready in self._ready if ready[0] in self._open)
            running = len(self._open.intersection(list(self._running.values())))
            return {"running": running, "waiting": len(self._open) - running}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._preparing.shutdown(cancel_futures=True)
        self._thread.join()

    def _prepare(self, ticket: Ticket) -> None:
        if ticket.left.is_set():
            return
        try:
            prepared = ticket.model.prepare(ticket.question)
        except Exception as error:
            return self._fail([ticket], error)
        with self._changed:
            self._ready.append((ticket, prepared))
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._ready or self._running)
                if self._closed:
                    return
            self._run_round()

    def _run_round(self) -> None:
        self._admit()
        # There are two models while the alias moves. Choices go first and apart, so that they cannot fail the rest.
        groups: dict[tuple[object, ...], list[Reply]] = {}
        for reply, ticket in sorted(self._running.items(), key=lambda running: not running[0].asked.choices):
            is_long = reply.asked.choices and len(reply.asked.text) > LONG_TEXT
            groups.setdefault((ticket.model, reply.asked.kind, reply if is_long else None), []).append(reply)
        for group in groups.values():
            going = self._going()
            if replies := [reply for reply in group if reply in going and reply not in self._in_hand]:
                self._advance(replies)
        self._running = {reply: self._running[reply] for reply in self._going()}

    def _admit(self) -> None:
        for _ in range(BATCH):  # a flood of bad requests must not hold up the running ones
            with self._changed:
                if not self._may_admit():
                    return
                ticket, prepared = self._ready.popleft()
            try:
                if not ticket.left.is_set():
                    self._running[ticket.model.begin(prepared)] = ticket
            except Exception as error:
                self._fail([ticket], error)

    def _going(self) -> list[Reply]:
        return [reply for reply, ticket in self._running.items() if not (ticket.left.is_set() or self._closed)]

    def _may_admit(self) -> bool:
        going = self._going()
        return bool(self._ready) and len(going) < BATCH and sum(reply.prompt_tokens for reply in going) < BATCH_TOKENS

    def _advance(self, replies: list[Reply]) -> None:
        tickets = {reply: self._running[reply] for reply in replies}
        read_again = sum(reply.prompt_tokens - len(reply.row.prefix.tokens) + len(reply.tokens) for reply in replies)
        may_pause_at = {reply: len(reply.tokens) + read_again // TOKENS_PER_STEP for reply in replies}
        turn_began = time.monotonic()

        def go_on(reply: Reply) -> bool:
            tickets[reply].tell_text(reply.settled)
            going = self._going()
            others_wait = self._may_admit() or any(other not in tickets for other in going)
            return reply in going and not (others_wait and len(reply.tokens) >= may_pause_at[reply])

        def meanwhile() -> None:
            nonlocal turn_began
            if tickets.keys().isdisjoint(self._going()):
                raise _AllLeft
            if time.monotonic() - turn_began > TURN_SECONDS:
                self._run_round()
                turn_began = time.monotonic()

        def finish(reply: Reply) -> None:
            assert reply.answer is not None
            self._running.pop(reply, None)
            tickets[reply].tell_text(str(reply.answer))
            self._end(tickets[reply], ServedAnswer(reply.answer, reply.prompt_tokens, len(reply.tokens)))

        self._in_hand.update(replies)
        try:
            tickets[replies[0]].model.advance(replies, go_on, finish, meanwhile)
        except _AllLeft:
            pass
        except Exception as error:
            self._fail([self._running.pop(reply) for reply in replies if reply in self._running], error)
        finally:
            self._in_hand.difference_update(replies)

    def _end(self, ticket: Ticket, event: Event) -> None:
        with self._changed:
            self._open.discard(ticket)
        ticket.tell(event)

    def _fail(self, tickets: list[Ticket], error: Exception) -> None:
        if not isinstance(error, UserError):
            logger.error("a request failed", exc_info=error)
        for ticket in tickets:
            # A fresh error, since a traceback would keep the request's pictures in memory.
            self._end(ticket, UserError(str(error)) if isinstance(error, UserError) else RuntimeError())
