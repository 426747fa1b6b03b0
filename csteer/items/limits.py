"""Bounds on one question, set above what users bring and checked before anything is decoded."""

from collections.abc import Sequence

from csteer.errors import UserError
from csteer.items.regions import Region, Size

MAX_PIXELS = 210_000_000  # a 200 MP phone photo fits
MAX_PICTURE_BYTES = 2_600_000_000  # while one picture is decoded
MAX_DECODED_BYTES = 10_000_000_000  # one after another, so this bounds the time; 256 frames of 4K fit
MAX_SHOWN_BYTES = 1_200_000_000  # held at once, while the marks are drawn
MAX_IMAGES = 32
MAX_CLIP_FRAMES = 1_000_000  # nine hours at 30 fps
MAX_SHOWN_FRAMES = 256
MAX_LABELS = 2_000
MAX_MARKS = 200  # more would hide the picture
MAX_REGIONS = 100_000  # a label repeats on each frame of a video
MAX_CHOICES = 2_000
MAX_CHOICE_CHARACTERS = 2_000
MAX_QUESTION_CHARACTERS = 20_000


def check_text(question: str, choices: Sequence[str] = ()) -> None:
    _at_most(len(question), MAX_QUESTION_CHARACTERS, "characters in the question", "shorten it")
    _at_most(len(choices), MAX_CHOICES, "choices", "offer fewer")
    _at_most(max(map(len, choices), default=0), MAX_CHOICE_CHARACTERS, "characters in a choice", "shorten it")
    for text in (question, *choices):
        check_characters(text)


def check_characters(text: str) -> str:
    """JSON and YAML can spell half of a surrogate pair, which no tokenizer or file takes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        piece = ascii(text[max(error.start - 20, 0) : error.end])
        raise UserError(f"the text {piece} ends in half a character, such as a cut emoji; remove it") from None
    return text


def check_regions(regions: Sequence[Region]) -> None:
    _at_most(len(regions), MAX_REGIONS, "regions", "keep those that the question is about")
    labels = {region.label for region in regions} - {None}
    unlabelled = sum(region.label is None for region in regions)
    _at_most(len(labels) + unlabelled, MAX_LABELS, "labelled regions", "keep those that the question is about")


def check_marks(count: int) -> None:
    _at_most(count, MAX_MARKS, "marked regions", "keep those that the question is about")


def check_pixels(size: Size, name: str, bytes_each: int = 12) -> None:
    if not (pixels := size[0] * size[1]):
        raise UserError(f"{name} has no pixels; give an intact one")
    named = f"{name} ({size[0]}x{size[1]})"
    _at_most(pixels, MAX_PIXELS, f"pixels in {named}", "scale it down or crop it")
    _at_most(pixels * bytes_each, MAX_PICTURE_BYTES, f"bytes to decode {named}", "scale it down, or save it as PNG")


def check_rendering(decoded: int, shown: int) -> None:
    _at_most(decoded, MAX_DECODED_BYTES, "bytes of decoded pictures and masks", "give fewer or smaller ones")
    _at_most(shown, MAX_SHOWN_BYTES, "bytes of marked pictures", "give fewer, or lower model.max_pixels")


def check_image_count(count: int) -> None:
    _at_most(count, MAX_IMAGES, "images in one question", "give fewer, or give them as a video's frames")


def check_clip_length(count: int, name: str) -> None:
    _at_most(count, MAX_CLIP_FRAMES, f"frames in {name}", "cut the clip")


def check_shown_frames(count: int) -> None:
    _at_most(count, MAX_SHOWN_FRAMES, "frames to show the model", "ask for fewer frames, or cite fewer")


def _at_most(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise UserError(f"{count:,} {what} is over the limit of {limit:,}; {fix}")
