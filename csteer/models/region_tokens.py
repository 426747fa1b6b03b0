"""Region tokens: a marker brings its region with it, as a few visual tokens that stand right after it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from csteer.models.chat import Chat
from csteer.models.layout import Layout
from csteer.pictures.view import Area, View, close_up
from csteer.weights import EditConfig

_WHOLE_PICTURE = Area("", 0, (0, 0, 1, 1), Image.new("L", (1, 1), 255))


def features_of(model: Any, chat: Chat, inputs: Mapping[str, Tensor], **options: Any) -> Tensor:
    """Runs the model on a picture. Returns what region tokens are pooled from: [visual tokens, down, across, width].

    Those are the tower's patches where the family names its connector, and else the visual tokens themselves.
    """
    seen, own_thread = list[Tensor](), get_ident()
    is_visual = torch.tensor([token in chat.visual_tokens for token in inputs["input_ids"][0].tolist()])

    def keep(_: Any, arguments: tuple[Tensor, ...], named: Any = None) -> None:
        if get_ident() == own_thread:  # another may be looking at another picture
            seen.append(arguments[0].flatten(0, 1) if connector else named["inputs_embeds"][0, is_visual])

    connector, side = chat.family.connector(model), chat.family.patches_a_side(model)
    with (connector or model.get_decoder()).register_forward_pre_hook(keep, with_kwargs=True):
        model.model(**inputs, **options)
    return seen[0].unflatten(1, (side, side, -1)).contiguous() if seen else torch.empty(0)


@dataclass(frozen=True, eq=False)
class Regions:
    """A View's regions, on the model's look at it."""

    layout: Layout
    features: Tensor
    connector: Callable[[Tensor], Tensor] | None
    look: Callable[[View], "Regions"]  # at another picture
    _tokens: dict[tuple[str, EditConfig], tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)
    _features: dict[str, Tensor] = field(default_factory=dict, init=False)

    @torch.no_grad()
    def tokens(self, label: str, config: EditConfig) -> tuple[Tensor, Tensor]:
        """Before anything fitted is added, [tokens, hidden], and the mean feature in each one's cell."""
        if (label, config) not in self._tokens:
            areas = self.layout.areas(label)
            if config.region_tokens == "close-up":
                close = self.look(close_up_view(self.layout.view, areas))
                self._tokens[label, config] = close._pooled([_WHOLE_PICTURE], config.region_side)
            else:
                self._tokens[label, config] = self._pooled(areas, config.region_side)
        return self._tokens[label, config]

    def feature(self, label: str) -> Tensor:
        """The mean of the picture's features over the region: [width]."""
        if label not in self._features:
            self._features[label] = self.layout.pooled(self.features, self.layout.areas(label), 1)[0, 0]
        return self._features[label]

    def place(self, label: str) -> Tensor:
        """The box's centre and size, each about zero for a usual box."""
        x0, y0, x1, y1 = np.mean([area.bounds for area in self.layout.areas(label)], axis=0).tolist()
        return torch.tensor([2 * (x0 + x1 - 1), 2 * (y0 + y1 - 1), 3 * (x1 - x0) - 1, 3 * (y1 - y0) - 1])

    def _pooled(self, areas: list[Area], side: int) -> tuple[Tensor, Tensor]:
        patches = self.features.shape[1]
        grid = self.layout.pooled(self.features, areas, side * patches).to(self.features)
        by_token = grid.reshape(side, patches, side, patches, -1).transpose(1, 2).flatten(0, 1)
        tokens = self.connector(by_token.flatten(1)) if self.connector else by_token.flatten(1)
        return tokens, by_token.float().mean((1, 2))


def standardised(features: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
    """As the fitted maps take them."""
    return torch.nn.functional.normalize((features - tensors["region.mean"]) * tensors["region.scale"], dim=-1)


def close_up_view(view: View, areas: list[Area]) -> View:
    """A region cut out with some context, from the picture where it is largest."""
    largest = max(areas, key=lambda area: (area.bounds[2] - area.bounds[0]) * (area.bounds[3] - area.bounds[1]))
    return View((close_up(view, largest),), marked=False)


@dataclass(frozen=True, eq=False)
class RegionTokens:
    """The edit. A region brings a grid of visual tokens, and then a word: a token that a fitted map makes of it."""

    tensors: Mapping[str, Tensor]
    config: EditConfig

    def __len__(self) -> int:
        return self.config.region_side**2 + 1

    def embeddings(self, regions: Regions, label: str) -> Tensor:
        """[tokens, hidden]"""
        tokens, cells = regions.tokens(label, self.config)
        word = self._mapped("region.word", regions.feature(label)[None])
        word = word + regions.place(label).to(word) @ self.tensors["region.place"]
        return torch.cat([tokens.to(word) + self._mapped("region.correction", cells), word])

    def relation(self, regions: Regions, latest: str, earlier: str) -> Tensor:
        """What is added at the prompt's last token, for where one region lies from another: [layers, hidden]."""
        vectors = self.tensors["vectors.relation"]  # [layers, 4, hidden]
        return torch.tanh(2 * (regions.place(latest) - regions.place(earlier))).to(vectors) @ vectors

    def _mapped(self, name: str, features: Tensor) -> Tensor:
        linear = self.tensors[name]  # [width + 1, hidden]; the last row is the offset
        return standardised(features.to(linear), self.tensors) @ linear[:-1] + linear[-1]
