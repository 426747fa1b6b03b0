"""Pointing: a marker draws attention to its region, and attention to a region draws out its label.

`gains` is [layers, slots, heads]. The config names each slot, as a way and a target:
- `bias`: the gain times the target's share of each key is added to the attention logits.
- `blend`: the gain times the target's mean value is added to the head's output; for a region, less the picture's mean.
  This reaches heads that would hardly look at the picture, and it takes away what all regions have in common.
- `find`: each head's say in which `token` of a question names a thing, and in which `region` that thing is.
  With region `tokens` one say is enough, since the whole question's attention on them tells the region.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from csteer.models.layout import Layout

NOWHERE = -1
TARGETS = ("own", "latest", "earlier", "others", "picture")
_FAINT = 1e-9  # keeps the logarithm finite for a region that no shown frame holds


class Aim(NamedTuple):
    """The regions that a token points at, each by its place among the labels."""

    own: int = NOWHERE  # from a marker's label to its closing bracket
    latest: int = NOWHERE  # after a marker
    earlier: int = NOWHERE  # the region that was cited before that one


NO_AIM = Aim()


class Pointing:
    """The edit."""

    def __init__(self, gains: Tensor, slots: Sequence[str]) -> None:
        self._gains = dict(zip(slots, gains.unbind(1), strict=True))
        self.points = any(not slot.startswith("find") for slot in slots)
        self.finds = any(slot.startswith("find") for slot in slots)
        absent = gains.new_zeros(len(gains), gains.shape[2])
        by_way = [[self._gains.get(f"{way} {target}", absent) for target in TARGETS] for way in ("bias", "blend")]
        self.by_target = torch.stack([torch.stack(way, 1) for way in by_way], 1)  # [layers, way, target, heads]

    def attention_on_regions(self, weights: Tensor, layout: Layout, holds: Tensor) -> Tensor:
        """From attention weights [heads, tokens, keys] to [tokens, heads, labels], given the keys' `holdings`."""
        if "find tokens" in self._gains:
            spread, weights = holds == torch.arange(len(layout.labels))[:, None], weights.detach()
        else:
            spread = layout.shares / layout.shares.sum(1, keepdim=True).clamp(min=_FAINT)
        return torch.einsum("htk,lk->thl", weights[:, :, : spread.shape[1]], spread.to(weights))

    def label_pull(self, attention: Tensor, first_tokens: Sequence[int], vocabulary: int) -> Tensor:
        """What is added to the logits after an opening bracket, where the question cited no region: [vocabulary].

        `attention` is [layers, question tokens, heads, labels]. The least likely region's label gets 0, and the others
        more. The pull is on a label's first token, so labels that start alike share their best.
        """
        starts = torch.tensor(first_tokens, device=attention.device)
        if "find tokens" in self._gains:
            in_all, is_listed = attention.sum(1), attention.amax((0, 1, 2)) > 0
            evidence = torch.einsum("lh,lhr->r", self._gains["find tokens"], (in_all[..., is_listed] + _FAINT).log())
            starts = starts[is_listed]
        else:
            logs = (attention + _FAINT).log()
            naming = torch.einsum("lh,lth->t", self._gains["find token"], logs.mean(-1)).softmax(0)
            evidence = torch.einsum("t,lh,lthr->r", naming, self._gains["find region"], logs)
        return evidence.new_zeros(vocabulary).scatter_reduce(
            0, starts, evidence - evidence.min(), "amax", include_self=False
        )


def targets_of(aim: Aim, layout: Layout) -> Tensor:
    """[bias or blend, targets, the keys up to the last visual one]"""
    picture = torch.tensor(layout.is_visual).float()
    shares = torch.cat([layout.shares, torch.zeros(1, len(picture))])  # the last row is NOWHERE's
    # The other regions are those that the latest is most often mistaken for.
    others = (shares.sum(0) - shares[aim.latest]).clamp(0, 1) if aim.latest != NOWHERE else shares[NOWHERE]
    regions = torch.stack([shares[aim.own], shares[aim.latest], shares[aim.earlier], others])
    is_shown = regions.amax(1, keepdim=True) > _FAINT
    picture_mean = picture / picture.sum()
    region_means = regions / regions.sum(1, keepdim=True).clamp(min=_FAINT) - is_shown * picture_mean
    return torch.stack([torch.cat([regions, picture[None]]), torch.cat([region_means, picture_mean[None]])])
