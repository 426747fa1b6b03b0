import struct
import zlib

import pytest

from csteer import Point, UserError
from csteer.items import limits
from csteer.pictures.media import open_picture, picture_size


def png_without_pixels(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0)) + chunk(b"IDAT")


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_within_the_limit_and_measured_from_its_header():
    assert picture_size(png_without_pixels(16320, 12240)) == (16320, 12240)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(side):
    with pytest.raises(UserError, match="over the limit of 210,000,000"):
        open_picture(png_without_pixels(side, side))


@pytest.mark.parametrize("question, choices", [("x" * 20_001, []), ("?", ["a"] * 2_001), ("?", ["a" * 2_001])])
def test_too_much_text_is_refused(question, choices):
    with pytest.raises(UserError, match="over the limit"):
        limits.check_text(question, choices)


def test_half_a_character_is_refused():
    with pytest.raises(UserError, match="half a character"):
        limits.check_text("What is \ud83d?")


def test_a_label_counts_once_however_many_frames_it_is_on():
    limits.check_regions([Point(5, 5, label="1", frame=frame) for frame in range(500)])
    with pytest.raises(UserError, match="2,001 labelled regions"):
        limits.check_regions([Point(5, 5)] * 2_001)
