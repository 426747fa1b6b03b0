"""Pictures as a viewer shows them: upright, RGB, on white."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from csteer.errors import UserError
from csteer.items.limits import MAX_PIXELS, check_pixels
from csteer.pictures.view import Size

PictureSource = Path | str | bytes | Image.Image

# Named, because Pillow would otherwise hand an uploaded EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own guard warns about a 100 MP photo; `check_pixels` takes its place.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def open_picture(source: PictureSource) -> Image.Image:
    """A new upright RGB picture with no metadata."""
    with _opened(source) as stored:
        picture = _as_rgb(_upright(stored))
    picture.info = {}
    return picture


def open_mask_file(source: Path) -> Image.Image:
    """The stored values, turned upright but not converted."""
    with _opened(source) as stored:
        if stored.format == "JPEG":
            raise UserError(f"{source} is a JPEG, whose noise would count as part of the mask; save it as PNG")
        return _upright(stored)


def picture_size(source: PictureSource) -> Size:
    """The upright size, from the header alone."""
    with _opened(source) as stored:
        return (stored.height, stored.width) if _orientation(stored) in (5, 6, 7, 8) else stored.size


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


@lru_cache(maxsize=65536)
def _pixel_hash(path: Path, _size: int, _modified: int) -> str:
    picture = open_picture(path)
    hasher = hashlib.sha256(str(picture.size).encode())
    hasher.update(picture.tobytes())
    return hasher.hexdigest()[:20]


@contextmanager
def _opened(source: PictureSource) -> Iterator[Image.Image]:
    name = str(source) if isinstance(source, Path | str) else "the picture"
    try:
        if isinstance(source, Image.Image):
            check_pixels(source.size, name)
            yield source
        else:
            Image.init()
            formats = [known for known in _FORMATS if known in Image.OPEN]
            # Given a path, Pillow maps an uncompressed TIFF into memory and scrambles it if it is turned.
            with (
                io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
                Image.open(file, formats=formats) as stored,
            ):
                check_pixels(stored.size, name)
                yield stored
    except FileNotFoundError as error:
        raise UserError(f"{name} does not exist; check the path") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} is not in a known picture format; save it as JPEG, PNG, WebP or TIFF") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels; scale it down or crop it") from error
    except (OSError, SyntaxError, ValueError) as error:  # Pillow's decoders raise all three
        raise UserError(f"cannot read {name}: {error}; give an intact picture file") from error


def _orientation(stored: Image.Image) -> int:
    if stored.format == "TIFF":  # Pillow turns these itself, size included
        return 1
    # The base method reads the header only, where PNG's own decodes every pixel.
    return Image.Image.getexif(stored).get(ExifTags.Base.Orientation, 1)


def _upright(stored: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(stored))
    return stored.copy() if turn is None else stored.transpose(turn)


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    elif picture.mode == "F":
        picture = Image.fromarray((np.nan_to_num(np.asarray(picture)).clip(0, 1) * 255).round().astype(np.uint8))
    profile = picture.info.get("icc_profile")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        picture = picture.convert("RGB")
    if profile and picture.mode in ("RGB", "CMYK"):
        picture = _in_srgb(picture, profile)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _in_srgb(picture: Image.Image, profile_bytes: bytes) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(profile_bytes))
        if "sRGB" in ImageCms.getProfileDescription(profile):
            return picture
        return ImageCms.profileToProfile(picture, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or picture
    except (OSError, ImageCms.PyCMSError):  # viewers ignore a broken profile too
        return picture
