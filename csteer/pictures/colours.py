"""Any stored pixels as the sRGB that a viewer shows, on white."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageCms, ImageMode

_BAND_PIXELS = 1 << 22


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


def as_hashed(picture: Image.Image) -> Image.Image:
    """The pixels behind a picture's id. Stored versions hold such ids, so deep pictures keep a fixed scale here."""
    if not is_deep(picture):
        return as_rgb(picture)
    fixed = Image.new("L", picture.size)
    for top, band in bands(picture):
        values = np.nan_to_num(np.asarray(band))
        values = (values.clip(0, 1) * 255).round() if picture.mode == "F" else values.clip(0, 65535) >> 8
        fixed.paste(Image.fromarray(values.astype(np.uint8)), (0, top))
    # Where that scale leaves only black and white, different pictures would share an id.
    return as_rgb(picture if fixed.getcolors(2) else fixed)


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
