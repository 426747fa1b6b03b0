"""The chat format as tokens: a start that holds the picture, then a query, then an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from csteer.models.conversation import Turn, around_last_picture
from csteer.models.families.family import Family
from csteer.models.layout import Covers
from csteer.models.query import Query
from csteer.models.steering import tokens_in_spans
from csteer.pictures.view import View

_QUERY = "\x00"  # stands for the query while the template is filled


@dataclass(frozen=True)
class Prompt:
    """The tokens from the end of the picture to where the answer starts."""

    tokens: tuple[int, ...]
    markers: tuple[int, ...]
    question: range  # without earlier turns and the chat format's ending


class Chat:
    def __init__(self, processor: Any, family: Family) -> None:
        self.processor, self.tokenizer, self.family = processor, processor.tokenizer, family
        self.ending = self.tokenizer.encode(self.template([], _QUERY).split(_QUERY)[1], add_special_tokens=False)
        self.prompt = lru_cache(256)(self._prompt)
        self.answer = lru_cache(4096)(self._answer)

    def template(self, media: list[dict[str, str]], text: str) -> str:
        message = {"role": "user", "content": [*media, {"type": "text", "text": text}]}
        return str(self.processor.apply_chat_template([message], add_generation_prompt=True, tokenize=False))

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
        special = self.tokenizer.added_tokens_decoder
        end = 1 + max(position for position, token in enumerate(tokens) if token in special)
        for name in {"input_ids", "attention_mask", "mm_token_type_ids"} & inputs.keys():
            inputs[name] = inputs[name][:, :end]
        return inputs, self.tokenizer.decode(tokens[end:])

    def covers(self, view: View, tokens: Sequence[int]) -> Covers:
        """The view's regions over a prompt's tokens, which hold all of its pictures."""
        visual = {getattr(self.processor, name, None) for name in ("image_token_id", "video_token_id")}
        sizes = [picture.size for picture in view.pictures]
        layout = partial(self.family.token_cells, self.processor, sizes, self._as_video(view), tokens)
        return Covers(view.areas, [token in visual for token in tokens], layout)

    def _prompt(self, before: str, query: Query) -> Prompt:
        turns, before = self._through_last_special(before + query.earlier) if query.earlier else ([], before)
        encoded = self._encode(before + query.text)
        spans = [(len(before) + start, len(before) + end) for start, end in query.markers]
        markers = tuple(len(turns) + at for at in tokens_in_spans(encoded["offset_mapping"], spans))
        first = sum(end <= len(before) for _, end in encoded["offset_mapping"])
        question = range(len(turns) + first, len(turns) + len(encoded["input_ids"]))
        return Prompt((*turns, *encoded["input_ids"], *self.ending), markers, question)

    def _through_last_special(self, text: str) -> tuple[list[int], str]:
        """The tokens of chat text up to its last special one, and the text after that."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        special = self.tokenizer.added_tokens_decoder
        end = max((at + 1 for at, token in enumerate(encoded["input_ids"]) if token in special), default=0)
        return encoded["input_ids"][:end], text[encoded["offset_mapping"][end - 1][1] if end else 0 :]

    def _opening(self, view: View) -> str:
        return view.opening or self.template(self._media(view), _QUERY).split(_QUERY)[0]

    def _answer(self, text: str) -> tuple[int, ...]:
        return tuple(self._encode(self.family.before_answer + text)["input_ids"])

    def _encode(self, text: str) -> Any:
        # split_special_tokens keeps an "<image>" that a user typed as text.
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)

    def _as_video(self, view: View) -> bool:
        # The video formats merge frames and round their times, so a cited frame could not be found in them.
        return len(view.frames) > 1 and self.family.has_video_format and not view.cites_frames

    def _media(self, view: View) -> list[dict[str, str]]:
        if self._as_video(view):
            return [{"type": "video"}]
        if not view.is_video:
            return [{"type": "image"} for _ in view.pictures]
        labels = (f"Frame <{frame + 1}> at {time:.2f} s:" for frame, time in zip(view.frames, view.times, strict=True))
        return [part for label in labels for part in ({"type": "text", "text": label}, {"type": "image"})]

    def _process(self, view: View, text: str) -> Any:
        if not (pictures := list(view.pictures)):
            return self.processor(text=[text], return_tensors="pt")
        if not self._as_video(view):
            options = self.family.image_options(self.processor, view.is_video)
            return self.processor(text=[text], images=[pictures], images_kwargs=options, return_tensors="pt")
        # The processors work times out from frame numbers; counting in milliseconds keeps them true at any rate.
        ticks = [round(1000 * time) for time in view.times]
        timing = {"total_num_frames": ticks[-1] + 1, "fps": 1000.0, "frames_indices": ticks}
        options = {
            "do_sample_frames": False,
            "video_metadata": [timing],
            **self.family.video_options(self.processor, view),
        }
        return self.processor(text=[text], videos=[pictures], videos_kwargs=options, return_tensors="pt")
