"""The processor's output: making it, batching it, and finding a question and a picture in it again."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from csteer.errors import UserError
from csteer.items.markers import MARKER, marker_spans
from csteer.models.branch import Branch
from csteer.models.chat import Chat, Prompt, is_by_token, tokens_in_spans
from csteer.pictures.view import View


def extended(inputs: Mapping[str, Any], tokens: Sequence[int]) -> dict[str, Tensor]:
    """One row's inputs, with text tokens after them."""
    more = torch.tensor([tokens], dtype=torch.long)
    added = {"input_ids": more, "attention_mask": torch.ones_like(more)}
    return {
        name: torch.cat([value, added.get(name, torch.zeros_like(more))], dim=1) if is_by_token(name) else value
        for name, value in inputs.items()
        if isinstance(value, Tensor)
    }


def collated(rows: Sequence[Mapping[str, Tensor]], pad_token: int) -> dict[str, Tensor]:
    """Tokens are padded on the left, and pictures with empty tiles, as the processors do."""
    batch = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        parts = [row[name] for row in rows if name in row]
        sizes = [max(part.shape[axis] for part in parts) for axis in range(1, parts[0].dim())]
        joined = parts[0].new_full((sum(map(len, parts)), *sizes), pad_token if name == "input_ids" else 0)
        for part, room in zip(parts, joined.split([len(part) for part in parts]), strict=True):
            if is_by_token(name):
                room[:, -part.shape[1] :] = part
            else:
                room[tuple(map(slice, part.shape))] = part
        batch[name] = joined
    return batch


def lengthened(inputs: Mapping[str, Any], rows: Sequence[Branch]) -> dict[str, Tensor]:
    """The inputs with an entry for each token, for rows that have gained region tokens or padding on their left."""
    given = inputs["input_ids"]
    tokens = given.new_tensor([[token.id for token in row.tokens] for row in rows])
    ends = given.new_tensor([row.ends[-given.shape[1] :] for row in rows])
    positions = torch.arange(tokens.shape[1], device=given.device).repeat(len(rows), 1)
    sources, is_padding = torch.searchsorted(ends, positions), positions < ends[:, :1]
    by_token = {name: value for name, value in inputs.items() if is_by_token(name) and value is not None}
    by_token.setdefault("attention_mask", torch.ones_like(given))
    longer = {name: value.gather(1, sources).masked_fill(is_padding, 0) for name, value in by_token.items()}
    return longer | {"input_ids": tokens}


def pixels_name(inputs: Mapping[str, Any]) -> str:
    return "pixel_values_videos" if inputs.get("pixel_values") is None else "pixel_values"


def pixels_by_row(pixels: Tensor, visual_tokens: Sequence[int]) -> list[Tensor]:
    """Views of the pixels that each row shows. `visual_tokens` counts each row's."""
    if pixels.dim() == 5 and len(pixels) == len(visual_tokens):  # [rows, tiles, ...], padded with empty tiles
        return [tiles[: int(tiles.flatten(1).any(1).sum())] for tiles in pixels]
    # One run of patches or tiles, of which each visual token takes an equal share.
    ends = torch.tensor(visual_tokens).cumsum(0) * len(pixels) // sum(visual_tokens)
    return list(pixels.tensor_split(ends[:-1]))


def picture_prints(inputs: Mapping[str, Any], visual_tokens: Sequence[int], dtype: Any = None) -> list[str]:
    """For each row, a hash of the pixels that it shows."""
    pixels = inputs.get(pixels_name(inputs))
    if pixels is None or not sum(visual_tokens):
        return [""] * len(visual_tokens)
    parts = pixels_by_row(pixels.detach().to("cpu", dtype), visual_tokens)
    return [hashlib.sha256(part.flatten().view(torch.uint8).numpy().tobytes()).hexdigest() for part in parts]


# Processors that give frames the tokens of pictures say so in the text before each.
_FRAME = re.compile(r"Frame(?: from \d+:\d+|\d+| <\d+> at [\d.]+ s):\s*<")
_TURN_OPENING = re.compile(r"\A\s*(?:User:|user\n)?")


class PromptReader:
    def __init__(self, chat: Chat, visual_tokens: set[int], instructions: Iterable[str]) -> None:
        self._chat, self._visual, self._instructions = chat, visual_tokens, list(instructions)
        self._special = set(chat.tokenizer.added_tokens_decoder)

    def read(self, tokens: Sequence[int]) -> tuple[Prompt, str]:
        """The tokens up to where the answer starts, and the question: the last turn's text after its pictures."""
        ending = list(self._chat.ending)
        found = [
            at for at, token in enumerate(tokens) if token == ending[0] and tokens[at : at + len(ending)] == ending
        ]
        stop, length = (found[-1], found[-1] + len(ending)) if found else (len(tokens), len(tokens))
        start = max((at + 1 for at in range(stop) if tokens[at] in self._special), default=0)
        pieces = [self._chat.tokenizer.decode([token]) for token in tokens[start:stop]]
        text = "".join(pieces)
        if not text.strip() and MARKER.search(self._chat.tokenizer.decode(tokens[:start])):
            raise UserError("the question comes before the picture, which no verdict covers; put the picture first")
        for instruction in self._instructions:  # an example in one is no marker of the user's
            text = text.replace(instruction, " " * len(instruction))
        offsets = list(pairwise([0, *accumulate(map(len, pieces))]))
        markers = tuple(start + at for at in tokens_in_spans(offsets, marker_spans(text)))
        opening = len(text) - len(_TURN_OPENING.sub("", text))
        first = start + sum(end <= opening for _, end in offsets)
        return Prompt(tuple(tokens[:length]), markers, range(first, stop), first), text

    def count_visual(self, tokens: Sequence[int]) -> int:
        return sum(token in self._visual for token in tokens)

    def shows_frames(self, tokens: Sequence[int]) -> bool:
        return bool(_FRAME.search(self._chat.tokenizer.decode(tokens)))

    def check_picture_size(self, tokens: Sequence[int]) -> None:
        """Against the largest picture that the version's settings give: no more tokens in a run, and no more tiles."""
        (longest, openers), (most, allowed) = self._runs(tokens), self._largest
        if longest > 1.5 * most or not openers <= allowed:
            raise UserError(
                "the picture is larger than those that the verdict was reached with; "
                "call the processor inside the `with`, or use steering.inputs()"
            )

    @cached_property
    def _largest(self) -> tuple[int, set[int]]:
        inputs, _ = self._chat.start(View((Image.new("RGB", self._chat.family.seen_size((4096, 4096), False)),), False))
        return self._runs(inputs["input_ids"][0].tolist())

    def _runs(self, tokens: Sequence[int]) -> tuple[int, set[int]]:
        """The longest run of visual tokens, and the special tokens that open a run."""
        longest = max(
            (len(list(run)) for visual, run in groupby(tokens, self._visual.__contains__) if visual), default=0
        )
        return longest, {before for before, token in pairwise(tokens) if token in self._visual} & self._special
