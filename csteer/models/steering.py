"""A Plan's edits as objects, and what they do to the tokens of one pass. Every engine steers through `Pass`."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from csteer.models.attention import AttentionTerms
from csteer.models.pointing import NO_AIM, NOWHERE, Aim, Pointing, targets_of
from csteer.models.region_tokens import Regions, RegionTokens
from csteer.plan import Plan, Site, check_layers
from csteer.weights import EditConfig, Weights


class Addition(NamedTuple):
    """The plainest edit: a vector that is added to a block's output."""

    layer: int
    shift: Tensor


class Steering:
    """Rows share work only where their Steerings share their `tensors`."""

    def __init__(self, tensors: Mapping[str, Tensor], plan: Plan, config: EditConfig = EditConfig()) -> None:
        check_layers((edit.layer for edit in plan), len(tensors["vectors"]), "the Plan")
        self.tensors, self.plan, self.config = tensors, plan, config
        self.sites = {edit.site for edit in plan}
        self.additions: dict[Site, list[Addition]] = defaultdict(list)
        self.pointing: Pointing | None = None
        for edit in plan:
            if edit.site == "attention":
                gains = tensors["gains"]
                is_applied = torch.arange(len(gains), device=gains.device) >= edit.layer
                self.pointing = Pointing(edit.strength * is_applied[:, None, None] * gains, config.slots)
            else:
                vectors = tensors.get(f"vectors.{edit.site}", tensors["vectors"])
                self.additions[edit.site].append(Addition(edit.layer, edit.strength * vectors[edit.layer]))
        self.region_tokens = RegionTokens(tensors, config) if plan and config.region_tokens != "none" else None
        # A vector is added after its block, pointing acts within it, and region tokens come before the first.
        layers = [edit.layer - 1 if edit.site == "attention" else edit.layer for edit in plan]
        self.acts_after = -1 if self.region_tokens else min(layers, default=-1)
        self.signature = cache(self._signature)

    @classmethod
    def of(cls, weights: Weights, plan: Plan, device: torch.device) -> "Steering":
        tensors = {name: torch.tensor(array, device=device) for name, array in weights.tensors.items()}
        return cls(tensors, plan, weights.config)

    def with_plan(self, plan: Plan) -> "Steering":
        return Steering(self.tensors, plan, self.config)

    def additions_for_relation(self, regions: Regions, aim: Aim) -> list[Addition]:
        """At the last token of a prompt that cites two regions."""
        assert self.region_tokens
        labels = regions.layout.labels
        shifts = self.region_tokens.relation(regions, labels[aim.latest], labels[aim.earlier])
        return [Addition(e.layer, e.strength * shifts[e.layer]) for e in self.plan if e.site == "last_prompt"]

    def _signature(self, sites: tuple[Site, ...]) -> Hashable:
        """Equal for Steerings that do the same at these sites."""
        return id(self.tensors), frozenset(enumerate(edit for edit in self.plan if edit.site in sites))


class Token(NamedTuple):
    """A token, with all that steering does to it."""

    id: int
    steering: Steering | None = None  # None where it does nothing
    sites: tuple[Site, ...] = ()
    regions: Regions | None = None  # only from the first marker on
    aim: Aim = NO_AIM
    holds: int = NOWHERE  # a region token's region, by its place among the labels
    slot: int = 0  # which of that region's tokens it is

    @property
    def key(self) -> Hashable:
        """Equal for tokens that have the same state after the same tokens."""
        return self.id, self.steering and self.steering.signature(self.sites), *self[3:]


def holdings(tokens: Sequence[Token], before: int = 0) -> Tensor:
    """The region that each key holds, where `before` plain keys come first."""
    return torch.tensor([NOWHERE] * before + [token.holds for token in tokens])


class Pass:
    """The edits of some tokens that go through the decoder together."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._additions: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        at_site, aims = defaultdict(list), defaultdict(list)
        for index, token in enumerate(tokens):
            for site in token.sites:
                at_site[token.steering, site].append(index)
            if "attention" in token.sites:
                aims[token.steering, token.regions, token.aim].append(index)
            steering, compares = token.steering, "last_prompt" in token.sites and token.aim.earlier != NOWHERE
            if compares and steering and steering.region_tokens and token.regions:
                for layer, shift in steering.additions_for_relation(token.regions, token.aim):
                    self._additions[layer].append((torch.tensor([index]), shift))

        for (steering, site), indices in at_site.items():
            assert steering
            for layer, shift in steering.additions.get(site, ()):
                self._additions[layer].append((torch.tensor(indices), shift))

        # Tokens with one aim have the same terms, so those are worked out once.
        self._members, gains, targets = torch.zeros(len(tokens), len(aims)), [], []
        for place, ((steering, regions, aim), indices) in enumerate(aims.items()):
            assert steering and steering.pointing and regions
            self._members[indices, place] = 1
            gains.append(steering.pointing.by_target)
            targets.append(targets_of(aim, regions.layout))
        if aims:
            most = max(each.shape[-1] for each in targets)
            self._gains = torch.stack(gains, 1).unbind()  # by layer: [aims, way, target, heads]
            self._targets = torch.stack([_padded(each, most) for each in targets]).to(gains[0])
            self._members = self._members.to(gains[0])

    def embed(self, hidden: Tensor, start: int = 0) -> Tensor:
        """Puts the region tokens in their places. Here and below, `hidden` holds the tokens from `start` on."""
        indices, embeddings, made = [], [], {}
        for index, token in enumerate(self._tokens):
            if token.holds != NOWHERE:
                steering, regions = token.steering, token.regions
                assert steering and steering.region_tokens and regions
                if (key := (steering, regions, token.holds)) not in made:
                    label = regions.layout.labels[token.holds]
                    made[key] = steering.region_tokens.embeddings(regions, label).unbind()
                indices.append(index - start)
                embeddings.append(made[key][token.slot])
        if not indices:
            return hidden
        return hidden.index_copy(0, torch.tensor(indices, device=hidden.device), torch.stack(embeddings).to(hidden))

    def add(self, layer: int, hidden: Tensor, start: int = 0) -> Tensor:
        for indices, shift in self._additions.get(layer, ()):
            hidden = hidden.index_add(0, (indices - start).to(hidden.device), shift.to(hidden).expand(len(indices), -1))
        return hidden

    def terms(self, layer: int, rows: slice, like: Tensor, keys: int) -> AttentionTerms | None:
        """For the tokens at `rows`, on `like`'s device and in its dtype: [way, heads, rows, keys]."""
        if not self._members.shape[1]:
            return None
        by_aim = torch.einsum("awth,awtk->whak", self._gains[layer], self._targets)
        return self._members[rows].to(like) @ _padded(by_aim.to(like), keys)


def _padded(by_key: Tensor, keys: int) -> Tensor:
    return torch.nn.functional.pad(by_key, (0, keys - by_key.shape[-1]))
