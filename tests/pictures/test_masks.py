import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from csteer import Mask, UserError
from csteer.pictures.masks import decode_mask, measure_mask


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


def test_a_jpeg_mask_is_refused_as_its_noise_would_count(tmp_path):
    Image.new("L", (10, 8), 255).save(tmp_path / "m.png", "JPEG")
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
        ([0, 0, 50, 0, 2, 2], "leaves the 3x2 picture"),
    ],
)
def test_a_bad_mask_names_its_fault(source, cause):
    with pytest.raises(UserError, match=cause):
        decode_mask(Mask(source), (3, 2))
