"""Pictures as a viewer shows them: upright, RGB, on white."""

import hashlib
import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from csteer.errors import UserError
from csteer.items.limits import MAX_PIXELS, check_pixels
from csteer.pictures.colours import as_hashed, as_rgb, bands
from csteer.pictures.view import Size

PictureSource = Path | str | bytes | Image.Image

# Named, because Pillow would otherwise hand an uploaded EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF")
# For each pixel, at the peak. The others take at most 12: the stored picture, its RGB copy and the decoder's buffer.
_DECODER_BYTES = {"WEBP": 20, "AVIF": 20}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)  # as decoders raise it

# Pillow's own guard warns about a 100 MP photo; `check_pixels` takes its place.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def open_picture(source: PictureSource, convert: Callable[[Image.Image], Image.Image] = as_rgb) -> Image.Image:
    """A new upright picture with no metadata. `convert` makes it from the stored one."""
    with _opened(source) as stored:
        turn = _UPRIGHT.get(_orientation(stored))
        picture = convert(stored)
    del stored  # before the turn makes another copy
    return picture if turn is None else picture.transpose(turn)


def picture_size(source: PictureSource) -> Size:
    """The upright size, from the header alone."""
    return _header(source)[0]


def is_on_its_side(path: Path) -> bool:
    """Whether the stored pixels are a quarter turn from upright."""
    return _header(path)[1]


def is_known_picture(path: Path) -> bool:
    try:
        Image.open(path, formats=_known_formats()).close()
    except Image.DecompressionBombError:
        return True
    except _DAMAGE:
        return False
    return True


def picture_id(path: Path) -> str:
    """A hash of the upright pixels, so a renamed or losslessly converted copy has the same id."""
    return _pixel_hash(*file_version(path))


def file_version(path: Path) -> tuple[Path, int, int]:
    """A cache key that changes when the file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    return path.absolute(), status.st_size, status.st_mtime_ns


def _header(source: PictureSource) -> tuple[Size, bool]:
    if isinstance(source, Path | str) and os.path.exists(source):
        return _file_header(*file_version(Path(source)))
    return _read_header(source)


@lru_cache(maxsize=65536)
def _file_header(path: Path, _size: int, _modified: int) -> tuple[Size, bool]:
    return _read_header(path)


def _read_header(source: PictureSource) -> tuple[Size, bool]:
    with _opened(source) as stored:
        sideways = _orientation(stored) in (5, 6, 7, 8)
        return (stored.height, stored.width) if sideways else stored.size, sideways


@lru_cache(maxsize=65536)
def _pixel_hash(path: Path, _size: int, _modified: int) -> str:
    picture = open_picture(path, as_hashed)
    hasher = hashlib.sha256(str(picture.size).encode())
    for _, band in bands(picture):
        hasher.update(band.tobytes())
    return hasher.hexdigest()[:20]


@contextmanager
def _opened(source: PictureSource) -> Iterator[Image.Image]:
    name = str(source) if isinstance(source, Path | str) else "the picture"
    try:
        if isinstance(source, Image.Image):
            check_pixels(source.size, name)
            yield source
        else:
            # Given a path, Pillow maps an uncompressed TIFF into memory and scrambles it if it is turned.
            with (
                io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
                Image.open(file, formats=_known_formats()) as stored,
            ):
                check_pixels(stored.size, name, _DECODER_BYTES.get(str(stored.format), 12))
                yield stored
    except FileNotFoundError as error:
        raise UserError(f"{name} does not exist; check the path") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} is not in a known picture format; save it as JPEG, PNG, WebP or TIFF") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels; scale it down or crop it") from error
    except _DAMAGE as error:
        raise UserError(f"cannot read {name}: {error}; give an intact picture file") from error


def _known_formats() -> list[str]:
    Image.init()
    return [known for known in _FORMATS if known in Image.OPEN]


def _orientation(stored: Image.Image) -> int:
    if stored.format == "TIFF":  # Pillow turns these itself, size included
        return 1
    # The base method reads the header only, where PNG's own decodes every pixel.
    return Image.Image.getexif(stored).get(ExifTags.Base.Orientation, 1)
