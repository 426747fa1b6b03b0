"""The chat format as tokens: a start that holds the picture, then a query, then an answer."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

from csteer.errors import UserError
from csteer.items.markers import Span
from csteer.models.families.family import Family
from csteer.models.query import Query, Turn, around_last_picture, chat_text
from csteer.pictures.view import View

_QUERY = "\x00"  # stands for the query while the template is filled
_OPENS_THINKING = re.compile(r"(?<![/\w])think\w*\W*$", re.IGNORECASE)  # such as <think> or [THINK]


@dataclass(frozen=True)
class Prompt:
    """The tokens from the end of the picture to where the answer starts."""

    tokens: tuple[int, ...]
    markers: tuple[int, ...]
    question: range  # without earlier turns and the chat format's ending
    start: int = 0  # of the query, which may list regions before its question

    def after(self, earlier: Sequence[int]) -> "Prompt":
        shift = len(earlier)
        question = range(shift + self.question.start, shift + self.question.stop)
        return Prompt((*earlier, *self.tokens), tuple(shift + at for at in self.markers), question, shift + self.start)


class Chat:
    def __init__(self, processor: Any, family: Family) -> None:
        self.processor, self.tokenizer, self.family = processor, processor.tokenizer, family
        self._tokenizing = threading.Lock()  # a call changes the tokenizer's settings
        self._special = self.tokenizer.added_tokens_decoder
        self._anchor = next(token.content for token in self._special.values() if token.special and not token.rstrip)
        name = self.tokenizer.name_or_path
        ending = self.template([{"type": "image"}], _QUERY).split(_QUERY)[1]
        if ending != self.template([], _QUERY).split(_QUERY)[1]:
            raise UserError(f"the chat format of {name} puts the picture after the question; use another model")
        refuse_thinking(ending, name)
        self.ending, offsets = self._tokenize(ending)
        # Up to its first special token, the ending may merge with the question's last word.
        special = next((at for at, token in enumerate(self.ending) if token in self._special), len(offsets))
        self._after_query = ending[: offsets[special - 1][1] if special else 0], self.ending[special:]
        self.before_answer, self._after_answer = self._around_answer()
        self.prompt = lru_cache(256)(self._prompt)
        self.answer = lru_cache(16384)(self._answer)
        self.piece = cache(lambda token: str(self.tokenizer.decode([token])))
        self.encode = lru_cache(4096)(lambda text: tuple(self._tokenize(text)[0]))
        self.visual_tokens = {getattr(processor, f"{media}_token_id", None) for media in ("image", "video")}

    def template(self, media: list[dict[str, str]], text: str) -> str:
        return chat_text(self.processor, [_message("user", text, media)])

    def stops(self, configured: int | list[int] | None) -> list[int]:
        """The tokens that end an answer. A config may lack the chat format's own, or name none at all."""
        given = configured if isinstance(configured, list) else [configured]
        ends_turn = [token for token in self._tokenize(self._after_answer.strip())[0][:1] if token in self._special]
        return [
            token for token in dict.fromkeys([*ends_turn, *given, self.tokenizer.eos_token_id]) if token is not None
        ]

    def within(self, turns: Sequence[Turn], view: View, query: Query) -> tuple[View, Query]:
        """The view and the query as parts of a conversation, whose last turn the query ends."""
        opening, earlier = around_last_picture(self.processor, turns)
        is_usual = opening == self._opening(view)
        return view if is_usual else replace(view, opening=opening), replace(query, earlier=earlier)

    def inputs(self, view: View, text: str) -> Any:
        """The processor's output for a whole prompt, as the model's own `forward` takes it."""
        return self._process(view, self.template(self._media(view), text))

    def start(self, view: View) -> tuple[dict[str, Any], str]:
        """The processor's output up to the picture's last special token, and the text between that and the query.

        Cutting at a special token keeps the tokens the same as those of the whole prompt.
        """
        inputs = dict(self._process(view, self._opening(view)))
        tokens = inputs["input_ids"][0].tolist()
        end = 1 + max((position for position, token in enumerate(tokens) if token in self._special), default=0)
        for name in filter(is_by_token, inputs):
            inputs[name] = inputs[name][:, :end]
        # Decoded alone, the text could lose a space at its start.
        decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        return inputs, decode(tokens[end - 1 :]).removeprefix(decode(tokens[end - 1]))

    def _prompt(self, before: str, query: Query) -> Prompt:
        turns, before = self._through_last_special(before + query.earlier) if query.earlier else ([], before)
        text, (last_text, last_tokens) = before + query.text, self._after_query
        tokens, offsets = self._encode(text + last_text)
        spans = [(len(before) + start, len(before) + end) for start, end in query.markers]
        markers = tuple(len(turns) + at for at in tokens_in_spans(offsets, spans))
        first = sum(end <= len(before) + query.start for _, end in offsets)
        stop = sum(start < len(text) for start, _ in offsets)
        question = range(len(turns) + first, len(turns) + stop)
        start = len(turns) + sum(end <= len(before) for _, end in offsets)
        return Prompt((*turns, *tokens, *last_tokens), markers, question, start)

    def _through_last_special(self, text: str) -> tuple[list[int], str]:
        """The tokens of chat text up to its last special one, and the text after that."""
        tokens, offsets = self._tokenize(text)
        end = max((at + 1 for at, token in enumerate(tokens) if token in self._special), default=0)
        return tokens[:end], text[offsets[end - 1][1] if end else 0 :]

    def _around_answer(self) -> tuple[str, str]:
        """The space, if any, that the chat format puts between the prompt and an answer, and the text after one."""
        whole = chat_text(self.processor, [_message("user", "?"), _message("assistant", _QUERY)], then_answer=False)
        before, _, after = whole.partition(_QUERY)
        between = before.removeprefix(self.template([], "?"))
        return between if between.isspace() else "", after

    def _opening(self, view: View) -> str:
        return view.opening or self.template(self._media(view), _QUERY).split(_QUERY)[0]

    def _answer(self, text: str) -> tuple[int, ...]:
        return tuple(self._encode(self.before_answer + text)[0])

    def _encode(self, text: str) -> tuple[list[int], list[Span]]:
        """An "<image>" that a user typed stays text."""
        tokens, offsets = self._tokenize(text)
        if not any(self._special[token].special for token in self._special.keys() & tokens):
            return tokens, offsets
        split = self._call(
            self.tokenizer, text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        return split["input_ids"], split["offset_mapping"]

    def _tokenize(self, text: str) -> tuple[list[int], list[Span]]:
        """As after a special token: SentencePiece adds a space to a text that stands alone."""
        encoded = self._call(
            self.tokenizer, self._anchor + text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        shift = len(self._anchor)
        return encoded["input_ids"][1:], [(start - shift, end - shift) for start, end in encoded["offset_mapping"][1:]]

    def _call(self, tokenizing: Any, *arguments: Any, **options: Any) -> Any:
        with self._tokenizing:
            return tokenizing(*arguments, **options)

    def shows_as_video(self, view: View) -> bool:
        # The video formats merge frames and round their times, so a cited frame could not be found in them.
        return len(view.frames) > 1 and self.family.has_video_format and not view.cites_frames

    def _media(self, view: View) -> list[dict[str, str]]:
        if self.shows_as_video(view):
            return [{"type": "video"}]
        if not view.is_video:
            return [{"type": "image"} for _ in view.pictures]
        labels = (f"Frame <{frame + 1}> at {time:.2f} s:" for frame, time in zip(view.frames, view.times, strict=True))
        return [part for label in labels for part in ({"type": "text", "text": label}, {"type": "image"})]

    def _process(self, view: View, text: str) -> Any:
        # Some templates write the start token that their tokenizer would add.
        has_start = bool(self.tokenizer.bos_token) and text.startswith(self.tokenizer.bos_token)
        start = {"add_special_tokens": False} if has_start else {}
        process = partial(self._call, self.processor, text=[text], return_tensors="pt", **start)
        if not (pictures := self.family.pictures(view)):
            return process()
        if not self.shows_as_video(view):
            options = self.family.image_options(self.processor, view.is_video)
            return process(images=[pictures], images_kwargs=options)
        # The processors work times out from frame numbers; counting in milliseconds keeps them true at any rate.
        ticks = [round(1000 * time) for time in view.times]
        timing = {"total_num_frames": ticks[-1] + 1, "fps": 1000.0, "frames_indices": ticks}
        options = {
            "do_sample_frames": False,
            "video_metadata": [timing],
            **self.family.video_options(self.processor, view),
        }
        return process(videos=[[pictures]], videos_kwargs=options)


def tokens_in_spans(offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """The tokens whose characters overlap any span, however the tokenizer merged them."""
    return [i for i, (start, end) in enumerate(offsets) if any(start < stop and first < end for first, stop in spans)]


def is_by_token(name: str) -> bool:
    """Whether this part of a processor's output has an entry for each token."""
    return name in ("input_ids", "attention_mask", "cross_attention_mask") or name.endswith("token_type_ids")


def refuse_thinking(text: str, model: str) -> None:
    """`text` is what stands last before an answer."""
    if _OPENS_THINKING.search(text):
        raise UserError(
            f"{model} always reasons before it answers, so choices would be scored and answers steered inside its "
            "reasoning; set model.id to its Instruct checkpoint"
        )


def _message(role: str, text: str, media: Sequence[dict[str, str]] = ()) -> dict[str, Any]:
    return {"role": role, "content": [*media, {"type": "text", "text": text}]}
