"""A row's tokens after the picture. This is the one place where markers are followed."""

import re
from collections.abc import Iterable, Sequence
from copy import copy

import torch
from torch import Tensor

from csteer.errors import UserError
from csteer.models.chat import Chat, Prompt
from csteer.models.pointing import NO_AIM, NOWHERE, Aim
from csteer.models.region_tokens import Regions
from csteer.models.steering import Steering, Token
from csteer.plan import Site

MARKER_TOKENS = 8  # an answer's marker lasts this long after a "[" that no "]" follows
LONGEST_LABEL = 24


class Cursor:
    """Reads text token by token. Nothing depends on a later token, so decoding can use it too."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._places = {label: place for place, label in enumerate(labels)}
        self._begun: str | None = None  # the label so far of a marker that has not closed yet
        self._remaining = 0  # tokens that the marker may still last
        self.latest = self.earlier = NOWHERE
        self.closed = NOWHERE  # the region whose marker the last token closed
        self.in_marker = False

    @property
    def awaits_first_label(self) -> bool:
        return self._begun == "" and self.latest == NOWHERE

    def step(self, piece: str) -> Aim:
        """An empty piece stands for a token whose brackets are no marker of the user's."""
        self.in_marker = "[" in piece or self._remaining > 0
        self._remaining = max(0, self._remaining - 1)
        self._begun, self.closed = self._begun if piece else None, NOWHERE
        for character in piece:
            if character == "[":
                self._begun, self._remaining = "", MARKER_TOKENS
            elif character == "]":
                self._close()
            elif self._begun is not None:
                self._begun = self._begun + character if len(self._begun) < LONGEST_LABEL else None
        if self.closed != NOWHERE:
            return Aim(own=self.closed)
        # `[1` may yet become `[12]`.
        if self._begun in self._places and sum(label.startswith(self._begun) for label in self._places) == 1:
            return Aim(own=self._places[self._begun])
        return Aim(NOWHERE, self.latest, self.earlier)

    def _close(self) -> None:
        if self._begun is not None:
            self.closed = self._places.get(self._begun, NOWHERE)
        if self.closed not in (NOWHERE, self.latest):
            self.latest, self.earlier = self.closed, self.latest
        self._begun, self._remaining = None, 0


class Branch:
    """A prompt with its region tokens, and then the answer so far."""

    def __init__(self, chat: Chat, prompt: Prompt, steering: Steering | None, regions: Regions | None) -> None:
        self._chat, self.steering, self.regions = chat, steering, regions
        self.tokens: list[Token] = []
        self.ends: list[int] = []  # for each token that was given, the last of `tokens` that stands for it
        self.pulled: list[int] = []  # the tokens whose logits get the pull towards a region's label
        self.found: list[Tensor] = []  # by layer, the question's attention on each region
        if steering and (steering.pointing or steering.region_tokens) and not regions:
            raise UserError("a `pointed` version needs to know where the regions are; give them with the question")
        labels = regions.layout.labels if regions else ()
        self._cursor = Cursor(labels)
        markers = set(prompt.markers) if steering else set()
        for position, token in enumerate(prompt.tokens):
            if position == prompt.question.start:  # regions that are only listed before it are not cited
                self._cursor = Cursor(labels)
            if position in markers:
                self._add_marker(token)
            else:
                site: Site = "last_prompt" if position == len(prompt.tokens) - 1 else "query_all"
                self.tokens.append(
                    self._token(token, [site] if position >= prompt.start else [], self._cursor.step(""))
                )
            self.ends.append(len(self.tokens) - 1)
        finds = steering and steering.pointing and steering.pointing.finds and self._cursor.latest == NOWHERE
        # The tokens whose attention finds a region, where the question cites none.
        self.question = [self.ends[position] for position in prompt.question] if finds else []
        if steering and steering.region_tokens and not prompt.markers:  # then there are no tokens to find
            self.question = []

    def extend(self, answer: Sequence[int]) -> "Branch":
        for token in answer:
            aim = self._cursor.step(self._chat.piece(token) if self.steering else "")
            sites: list[Site] = ["answer_markers", "answer_all"] if self._cursor.in_marker else ["answer_all"]
            if self.question and self._cursor.awaits_first_label:
                self.pulled.append(len(self.tokens))
            self.ends.append(len(self.tokens))
            self.tokens.append(self._token(token, sites, aim))
        return self

    def fork(self) -> "Branch":
        """For one of several answers. It holds that answer's tokens alone, so the prompt is not copied."""
        other = copy(self)
        other._cursor, other.tokens, other.ends, other.pulled = copy(self._cursor), [], [], []
        return other

    def find(self, weights: Iterable[Tensor], holds: Tensor) -> None:
        """Takes the next layer's attention weights of the question's tokens, in parts of [heads, tokens, keys]."""
        assert self.steering and self.steering.pointing and self.regions
        layout, pointing = self.regions.layout, self.steering.pointing
        on_regions = [pointing.attention_on_regions(part, layout, holds) for part in weights]
        self.found.append(torch.cat(on_regions).to(self.steering.tensors["gains"].device))

    def label_pull(self, vocabulary: int) -> Tensor:
        """Once every layer has run."""
        assert self.steering and self.steering.pointing and self.regions
        first_tokens = [self._chat.encode(label)[0] for label in self.regions.layout.labels]
        return self.steering.pointing.label_pull(torch.stack(self.found), first_tokens, vocabulary)

    def _add_marker(self, token: int) -> None:
        assert self.steering
        tokens = [token]
        # Region tokens stand right after the bracket, so a token such as "]." is cut in two.
        parts = re.findall(r"[^\]]*\]|[^\]]+", self._chat.piece(token))
        if self.steering.region_tokens and len(parts) > 1:
            tokens = [each for part in parts for each in self._chat.encode(part)]
        for each in tokens:
            self.tokens.append(
                self._token(each, ["query_markers", "query_all"], self._cursor.step(self._chat.piece(each)))
            )
            if self.steering.region_tokens and self._cursor.closed != NOWHERE:
                self._add_region(self._cursor.closed)

    def _add_region(self, place: int) -> None:
        assert self.steering and self.steering.region_tokens and self.regions
        # A close-up is a look, which must not begin in the middle of a pass.
        self.regions.tokens(self.regions.layout.labels[place], self.steering.config)
        aim, (opening, closing) = self._cursor.step(""), map(self._chat.encode, self._chat.family.picture_tags)
        inside = self._token(closing[0], ["region_tokens"], aim)._replace(steering=self.steering, regions=self.regions)
        *grid, word = (inside._replace(holds=place, slot=slot) for slot in range(len(self.steering.region_tokens)))
        self.tokens += [self._token(token, ["query_all"], aim) for token in opening] + grid
        self.tokens += [self._token(token, ["query_all"], aim) for token in closing] + [word]

    def _token(self, token: int, sites: list[Site], aim: Aim) -> Token:
        if not self.steering:
            return Token(token)
        steered = tuple(site for site in sites if site in self.steering.sites)
        if aim != NO_AIM and (self.steering.pointing or self.steering.region_tokens):
            pointed: tuple[Site, ...] = (
                ("attention",) if self.steering.pointing and self.steering.pointing.points else ()
            )
            return Token(token, self.steering, steered + pointed, self.regions, aim)
        return Token(token, self.steering, steered) if steered else Token(token)
