"""GAR Detailed's photos as named objects: what `gar-tiles` and `gar-names` are made of."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csteer.datasets.published import gar
from csteer.datasets.request import Request
from csteer.files import digest

_SAMPLE_SHARE = 0.35


@dataclass(frozen=True)
class Subject:
    """One masked object of a photo."""

    name: str
    rle: dict[str, Any]
    photo: Path
    photo_digest: str


Photo = tuple[Subject, ...]


def annotation_files(name: str, path: Path) -> list[Path]:
    return gar.annotation_files("gar-detailed", path)


def photos_for(request: Request) -> list[Photo]:
    """The photos of the request's role. Content alone decides the role, so no seed can mix the two."""
    photos = {}
    for entry in gar.read_entries("gar-detailed", request):
        for_sample = int(digest(entry.digest), 16) % 1000 < 1000 * _SAMPLE_SHARE
        if for_sample == (request.role == "sample"):
            names = (entry.record["subject_name"], entry.record["object_name"])
            photos[entry.digest] = tuple(
                Subject(_as_choice(name), rle, entry.image, entry.digest)
                for name, rle in zip(names, entry.record["mask_rles"], strict=False)
            )
    return [photos[content] for content in sorted(photos)]


def question_about(label: str) -> str:
    return f"What is the object marked [{label}]? Answer briefly."


def picture_count(request: Request, questions_each: int) -> int | None:
    """Whole pictures only: ignoring the marks scores chance only if every mark is asked about."""
    if request.size is None or request.role == "sample":
        return request.size
    return max(request.size // questions_each, min(request.size, 1))


def _as_choice(label: str) -> str:
    name = gar.object_name(label)
    return "TV" if name == "tv" else name.capitalize()
