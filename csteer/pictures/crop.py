"""The `crop` rival: cut the region out, and ask about that picture."""

import re
from dataclasses import replace

from PIL.Image import Image

from csteer.items.item import Item
from csteer.items.markers import MARKER, labels_in
from csteer.items.regions import Region, label_regions
from csteer.pictures.masks import area_of
from csteer.pictures.media import open_picture

MARGIN = 0.1  # of the region's width and height, on each side
_MARKED_THING = re.compile(rf"(?:\bthe \w+ (?:marked|labell?ed|numbered|at) )?{MARKER.pattern}", re.IGNORECASE)


def lone_region(item: Item) -> Region | None:
    """The region that a question is about, if it cites just one, and a picture without marks shows it."""
    cited = labels_in(item.question)
    regions = [region for region in label_regions(item.regions) if [region.label] == cited]
    is_about_it_alone = not labels_in(" ".join(item.choices)) and set(labels_in(item.answer)) <= set(cited)
    can_be_cut = item.images and item.without_marks() and is_about_it_alone
    return regions[0] if can_be_cut and len(regions) == 1 else None


def cut_out(item: Item) -> tuple[Image, Item]:
    """The picture, and the question with "this object" in place of the marker."""
    region, plain = lone_region(item), item.without_marks()
    assert region and plain
    picture = open_picture(plain.images[region.frame])
    x0, y0, x1, y1 = area_of(region, 0, picture.size).bounds
    across, down = MARGIN * (x1 - x0), MARGIN * (y1 - y0)
    left, top = int(max(0, x0 - across) * picture.width), int(max(0, y0 - down) * picture.height)
    right, bottom = int(min(1, x1 + across) * picture.width), int(min(1, y1 + down) * picture.height)
    cut = picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    return cut, replace(plain, question=_MARKED_THING.sub("this object", item.question))
