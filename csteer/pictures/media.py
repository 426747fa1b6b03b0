"""Pictures as a viewer shows them: upright, RGB, on white."""

import base64
import hashlib
import io
import math
import mimetypes
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from PIL import ExifTags, Image, ImageCms, ImageMode, UnidentifiedImageError

from csteer.errors import UserError
from csteer.items.limits import MAX_PIXELS, check_pixels
from csteer.items.regions import Size
from csteer.items.user_files import read_bytes

_BAND_PIXELS = 1 << 22
_ROW = 4  # pictures side by side


def as_rgb(picture: Image.Image) -> Image.Image:
    """A new picture. It is converted band by band, since each step would copy a huge one whole."""
    picture.load()  # first, so that the decoder has freed its buffers before the copy is made
    levels = _levels(picture) if is_deep(picture) else None
    to_srgb = _to_srgb(picture)
    shown = Image.new("RGB", picture.size)
    for top, band in bands(picture):
        if levels:
            band = _in_8_bits(band, *levels)
        if band.has_transparency_data:
            band = Image.alpha_composite(Image.new("RGBA", band.size, "white"), band.convert("RGBA")).convert("RGB")
        if to_srgb and band.mode == to_srgb.input_mode:
            band = to_srgb.apply(band)
        shown.paste(band.convert("RGB"), (0, top))
    return shown


def bands(picture: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Strips of whole rows, each with its first row's number."""
    rows = max(1, _BAND_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        yield top, picture.crop((0, top, picture.width, min(top + rows, picture.height)))


def is_deep(picture: Image.Image) -> bool:
    """More than 8 bits a sample, which Pillow's `convert` would clip."""
    return np.dtype(ImageMode.getmode(picture.mode).typestr).itemsize > 1


def _levels(picture: Image.Image) -> tuple[float, float]:
    """Black and white: the usual range that holds the values, or their own where that would show next to nothing."""
    finite = (values[np.isfinite(values)] for values in (np.asarray(band) for _, band in bands(picture)))
    ends = [float(end) for values in finite if values.size for end in (values.min(), values.max())]
    least, most = min(ends, default=0), max(ends, default=0)
    white = next((level for level in (1, 255, 65535) if most <= level), None)
    if white and least >= 0 and (most > white / 16 or least == most):
        return 0, white
    return least, most if most > least else least + abs(least)


def _in_8_bits(band: Image.Image, black: float, white: float) -> Image.Image:
    shares = np.nan_to_num((np.asarray(band, dtype=float) - black) / (white - black))
    return Image.fromarray((shares.clip(0, 1) * 256).clip(max=255).astype(np.uint8))


def _to_srgb(picture: Image.Image) -> ImageCms.ImageCmsTransform | None:
    if not (stored := picture.info.get("icc_profile")):
        return None
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(stored))
        if "sRGB" in ImageCms.getProfileDescription(profile):
            return None
        mode = "CMYK" if picture.mode == "CMYK" else "RGB"
        return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):  # viewers ignore a broken profile too
        return None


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


def open_scaled(source: PictureSource, size: Size) -> Image.Image:
    """A new upright picture of that size. Questions on one picture tend to come together, so the latest are kept."""
    return _scaled(source, size) if isinstance(source, Image.Image) else _latest_scaled(source, size).copy()


def _by_content(source: Path | str | bytes, size: Size) -> tuple[bytes, Size]:
    """A file's times would not tell apart two frames that are saved under one name in a moment."""
    return hashlib.sha256(source if isinstance(source, bytes) else read_bytes(Path(source))).digest(), size


@cached(LRUCache(2), key=_by_content, lock=threading.Lock())
def _latest_scaled(source: Path | str | bytes, size: Size) -> Image.Image:
    return _scaled(source, size)


def _scaled(source: PictureSource, size: Size) -> Image.Image:
    """A large JPEG file is decoded at a fraction of its own size."""

    def convert(stored: Image.Image) -> Image.Image:
        if stored is not source:
            stored.draft(None, size[::-1] if _header(source)[1] else size)
        return as_rgb(stored)

    return resized(open_picture(source, convert), size)


def resized(picture: Image.Image, size: Size) -> Image.Image:
    return picture if size == picture.size else picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def encoded(picture: Image.Image, kind: str, **options: int) -> bytes:
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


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


def file_version(path: Path) -> tuple[Path, int, int, int]:
    """A cache key that changes when the file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    return path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _header(source: PictureSource) -> tuple[Size, bool]:
    if isinstance(source, Path | str) and os.path.exists(source):
        return _file_header(*file_version(Path(source)))
    return _read_header(source)


@lru_cache(maxsize=65536)
def _file_header(path: Path, *_version: int) -> tuple[Size, bool]:
    return _read_header(path)


def _read_header(source: PictureSource) -> tuple[Size, bool]:
    with _opened(source) as stored:
        sideways = _orientation(stored) in (5, 6, 7, 8)
        return (stored.height, stored.width) if sideways else stored.size, sideways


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


def is_picture(path: Path | str) -> bool:
    """One that is only named like a picture counts, so that it is refused by name and never passed over."""
    kind = _kind(os.path.splitext(path)[1])
    if kind.startswith("text/") or kind.endswith(("json", "xml")):  # label files, which are too many to open
        return False
    return kind.startswith("image/") or is_known_picture(Path(path))


def frame_files(folder: Path) -> list[Path]:
    """A folder's pictures in natural order: 2.jpg comes before 10.jpg."""
    try:
        files = [file for file in folder.iterdir() if file.name[0] != "." and file.is_file() and is_picture(file)]
    except OSError as error:
        raise UserError(f"cannot read {folder}: {error.strerror}; check the path") from error
    if not files:
        raise UserError(f"{folder} holds no frames; give a folder of JPEG or PNG files, or a video file")
    return sorted(files, key=_natural_order)


def files_under(folder: Path) -> Iterator[str]:
    """Every file but hidden ones, as text: a Path for each of 100,000 files would take seconds."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(name for name in folders if name[0] != ".")
        if real not in visited:
            yield from (f"{parent}/{name}" for name in sorted(files) if name[0] != ".")
        visited.add(real)


@cache
def _kind(suffix: str) -> str:
    return mimetypes.guess_type(f"file{suffix}", strict=False)[0] or ""


def _natural_order(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], file.name


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    """The pictures at their own size, in rows. One picture comes back as it is."""
    width, height = max(picture.width for picture in pictures), max(picture.height for picture in pictures)
    sheet = Image.new("RGB", (width * min(len(pictures), _ROW), height * math.ceil(len(pictures) / _ROW)), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % _ROW * width, number // _ROW * height))
    return sheet
