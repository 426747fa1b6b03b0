"""Which of a clip's frames the model is shown."""

from collections.abc import Collection, Sequence

from csteer.errors import UserError
from csteer.items.limits import check_shown_frames
from csteer.items.regions import Region


def choose_frames(count: int, wanted: int, cited: Collection[int], regions: Sequence[Region]) -> list[int]:
    """`wanted` evenly spaced frames, or more where that is needed to keep every cited frame and every label."""
    if wanted < 1:
        raise UserError(f"frames is {wanted}; ask for at least 1")
    check_cited(cited, count)
    check_shown_frames(max(min(wanted, count), len(cited)))
    if count <= wanted:
        return list(range(count))
    labels_on: dict[int, set[str | None]] = {}
    for region in regions:
        labels_on.setdefault(region.frame, set()).add(region.label)
    spaced = _evenly_spaced(count, wanted, labels_on)
    needed = _showing_every_label(set(cited), labels_on, spaced)
    spare = spaced - needed
    for frame in sorted(needed - spaced)[: len(spare)]:
        spare.remove(_nearest(spare, frame))
    check_shown_frames(len(needed | spare))
    return sorted(needed | spare)


def check_cited(cited: Collection[int], count: int) -> None:
    for frame in sorted(cited):
        if not 0 <= frame < count:
            raise UserError(f"the text cites frame <{frame + 1}>, which the clip lacks; cite <1> to <{count}>")


def _evenly_spaced(count: int, wanted: int, marked: Collection[int]) -> set[int]:
    """Each moves to a marked frame within half a step, if there is one."""
    if wanted == 1:
        return {_nearest(marked or [count // 2], count // 2)}
    step = (count - 1) / (wanted - 1)
    near: dict[int, list[int]] = {}
    for frame in marked:
        near.setdefault(round(frame / step), []).append(frame)
    return {_nearest(near.get(slot, [round(slot * step)]), slot * step) for slot in range(wanted)}


def _showing_every_label(kept: set[int], labels_on: dict[int, set[str | None]], preferred: set[int]) -> set[int]:
    missing = set().union(*labels_on.values()).difference(*(labels_on.get(frame, ()) for frame in kept))
    while missing:
        best = max(labels_on, key=lambda frame: (len(labels_on[frame] & missing), frame in preferred, -frame))
        kept = kept | {best}
        missing -= labels_on[best]
    return kept


def _nearest(frames: Collection[int], target: float) -> int:
    return min(frames, key=lambda frame: (abs(frame - target), frame))
