"""Whole photos with two masks: which of the two names belongs to this mark?"""

import random
from dataclasses import replace

from csteer.datasets.generated.gar_photos import Photo, annotation_files, photos_for, picture_count, question_about
from csteer.datasets.request import Request, draw
from csteer.items.item import Item
from csteer.items.regions import Mask
from csteer.pictures.media import picture_id

__all__ = ["annotation_files", "load"]


def load(request: Request) -> list[Item]:
    labellings = 2 if request.question_types(["both-orders"], "one-order") == ["both-orders"] else 1
    photos = [photo for photo in photos_for(request) if len({subject.name for subject in photo}) == 2]
    count = picture_count(request, questions_each=2 * labellings)
    drawn = draw(photos, replace(request, size=count), lambda photo: photo[0].photo_digest)
    return [item for photo in drawn for item in _questions(photo, request.seed, labellings)]


def _questions(photo: Photo, seed: int, labellings: int) -> list[Item]:
    path, content = photo[0].photo, photo[0].photo_digest
    rng = random.Random(f"gar-names/{seed}/{content}")
    choices = tuple(subject.name for subject in rng.sample(photo, 2))
    sources = (picture_id(path),)
    items = []
    for order in rng.sample(["12", "21"], 2)[:labellings]:
        marked = dict(zip("12", photo if order == "12" else photo[::-1], strict=True))
        regions = tuple(Mask(subject.rle, label=label) for label, subject in marked.items())
        items += [
            Item(
                f"gar-names-{content}-{order}-{label}",
                question_about(label),
                subject.name,
                images=(path,),
                regions=regions,
                choices=choices,
                sources=sources,
            )
            for label, subject in marked.items()
        ]
    return items
