import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from csteer import Mask, UserError
from csteer.pictures.masks import decode_mask, encode_mask, mask_shape, measure_mask


@pytest.mark.parametrize("counts", [[2, 2, 2], "222"])
def test_runs_go_down_columns(counts):
    assert decode_mask(Mask({"size": [2, 3], "counts": counts}), (3, 2)).tolist() == [[False, True, False]] * 2


@pytest.mark.parametrize("density", [0.001, 0.5, 0.999])
def test_what_pycocotools_encodes_comes_back(density):
    pixels = np.random.default_rng(0).random((90, 130)) < density
    assert np.array_equal(decode_mask(Mask(coco.encode(np.asfortranarray(pixels, np.uint8))), (130, 90)), pixels)


FLAT, PAIRS = [2, 1, 6, 1, 6, 4, 2, 4], [[2, 1], [6, 1], [6, 4], [2, 4]]


@pytest.mark.parametrize("source", [FLAT, [FLAT], PAIRS, [PAIRS], [[0, 0, 1, 1], FLAT]])
def test_every_spelling_of_a_polygon_is_the_same_mask(source):
    assert measure_mask(Mask(source), (10, 8)) == ((2, 1, 6, 4), 12)


@pytest.mark.parametrize(
    "mode, ground, paint",
    [
        ("L", 0, 1),
        ("1", 0, 1),
        ("P", 0, 3),
        ("RGB", "black", "blue"),
        ("RGBA", "black", "white"),
        ("RGBA", (255, 255, 255, 0), "black"),
    ],
)
def test_a_png_mask_is_what_is_painted(tmp_path, mode, ground, paint):
    picture = Image.new(mode, (10, 8), ground)
    if mode == "P":
        picture.putpalette(range(12))
    picture.paste(paint, (2, 1, 6, 4))
    picture.save(tmp_path / "m.png")
    assert measure_mask(Mask(tmp_path / "m.png"), (10, 8)) == ((2, 1, 6, 4), 12)


@pytest.mark.parametrize(
    "mode, ground, paint, palette, clear",
    [
        ("P", 1, 0, [0, 0, 0, 255, 255, 255], 1),
        ("P", 1, 0, [255, 255, 255, 2, 2, 2], None),
        ("P", 0, 1, [255, 255, 255, 255, 0, 0], None),
        ("P", 0, 1, [0] * 6, None),
        ("P", 0, 1, [0, 0, 0, 128, 0, 0, 9, 9, 9], 2),
        ("RGB", (255, 0, 255), "black", None, (255, 0, 255)),
        ("L", 255, 0, None, 255),
        ("I;16", 0, 256, None, None),
    ],
)
def test_a_mask_is_what_a_viewer_shows_of_its_palette_or_colour_key(tmp_path, mode, ground, paint, palette, clear):
    picture = Image.new(mode, (10, 8), ground)
    if palette:
        picture.putpalette(palette)
    picture.paste(Image.new(mode, (4, 3), paint), (2, 1))
    picture.save(tmp_path / "m.png", transparency=clear)
    assert measure_mask(Mask(tmp_path / "m.png"), (10, 8)) == ((2, 1, 6, 4), 12)


def test_a_mask_with_no_ground_is_refused(tmp_path):
    picture = Image.new("RGB", (10, 8), "white")
    picture.paste("red", (2, 1, 6, 4))
    picture.save(tmp_path / "m.png")
    with pytest.raises(UserError, match="no black or clear ground"):
        decode_mask(Mask(tmp_path / "m.png"), (10, 8))


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_a_lossy_mask_is_refused_as_its_noise_would_count(tmp_path, kind):
    Image.new("L", (10, 8), 255).save(tmp_path / "m.png", kind)
    with pytest.raises(UserError, match="save it as PNG"):
        decode_mask(Mask(tmp_path / "m.png"), (10, 8))


@pytest.mark.parametrize(
    "source, cause",
    [
        ({"size": [3, 2], "counts": [2, 2, 2]}, "is 2x3 but the picture is 3x2"),
        ({"size": [2, 3], "counts": [6]}, "empty"),
        ({"size": [2, 3], "counts": [2, 2]}, "fill 3x2"),
        ({"size": [2, 3], "counts": "22~"}, "fill 3x2"),
        ({"counts": [6]}, "not COCO RLE"),
        ([], "empty"),
        ([0, 0, 1], "not a polygon"),
        ([0, 0, 50, 0, 2, 2], "outside the 3x2 picture"),
    ],
)
def test_a_bad_mask_names_its_fault(source, cause):
    with pytest.raises(UserError, match=cause):
        decode_mask(Mask(source), (3, 2))


@pytest.mark.parametrize("step", [1, 3])
def test_a_masks_shape_from_its_runs_is_that_from_its_pixels(tmp_path, step):
    pixels = np.random.default_rng(0).random((20, 30)) < 0.1
    pixels[:, :4], pixels[:, 10:13] = False, True
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (bounds, shape), (expected, cells) = (
        mask_shape(m, (30, 20), step) for m in (encode_mask(pixels), Mask(tmp_path / "a.png"))
    )
    assert bounds == expected and np.array_equal(shape, cells)
