"""A region cut out with some context, and the question that is asked about that picture."""

import re
from dataclasses import replace

from PIL.Image import Image

from csteer.items.item import Item
from csteer.items.markers import MARKER, labels_in
from csteer.items.regions import Region, label_regions
from csteer.pictures.masks import area_of
from csteer.pictures.media import open_picture
from csteer.pictures.view import crop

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
    cut = crop(picture, area_of(region, 0, picture.size).bounds)
    return cut, replace(plain, question=_MARKED_THING.sub("this object", item.question))
