import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from csteer import Box, Mask, Point
from csteer.items.regions import label_regions
from csteer.pictures.overlay import MarkStyle, draw_marks

GROUND = (200, 30, 30)
NUMBER_ONLY = MarkStyle(shape="none")


def drawn(regions, style=NUMBER_ONLY, size=(512, 512), seen=(512, 512)):
    canvas = Image.new("RGB", size, GROUND)
    draw_marks(canvas, label_regions(regions), size, style, seen)
    return np.asarray(canvas)


def changed(*arguments, **settings):
    return (drawn(*arguments, **settings) != GROUND).any(axis=2)


def blobs(pixels):
    return [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(ndimage.label(pixels)[0])]


def test_digits_are_six_percent_of_what_a_small_model_sees():
    pixels = drawn([Box(100, 100, 400, 400, label="7")])
    ((x0, y0, x1, y1),) = blobs((pixels != GROUND).any(axis=2))
    ((_, top, _, bottom),) = blobs(pixels[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3, 1] > 128)
    assert (bottom - top) / 512 == pytest.approx(0.06, abs=0.007)
    assert ((x0 + x1) / 2, (y0 + y1) / 2) == pytest.approx((250, 250), abs=8)


def test_a_tag_has_its_true_shape_after_the_model_squashes_the_picture():
    (square,), (wide,) = (blobs(changed([Box(0, 0, w, 512)], size=(w, 512))) for w in (512, 1536))
    assert (wide[2] - wide[0]) / 3 == pytest.approx(square[2] - square[0], abs=1)
    assert wide[3] - wide[1] == square[3] - square[1]


@pytest.mark.parametrize("x, y", [(250, 250), (0, 0), (500, 500)])
def test_a_small_regions_tag_is_whole_and_beside_it(x, y):
    pixels = changed([Box(x, y, x + 12, y + 12)])
    assert not pixels[y : y + 12, x : x + 12].any()
    assert ndimage.distance_transform_edt(~pixels)[y : y + 12, x : x + 12].min() < 10
    assert pixels.sum() == changed([Box(100, 100, 400, 400)]).sum()


def test_tags_do_not_touch_even_on_one_spot():
    assert len(blobs(changed([Box(200, 200, 280, 280)] * 12))) == 12


def test_a_masks_tag_is_inside_it_though_its_centre_is_not():
    ell = Mask([50, 50, 150, 50, 150, 350, 450, 350, 450, 450, 50, 450])
    ((x0, y0, x1, y1),) = blobs(changed([ell]))
    assert x0 >= 50 and y1 <= 450 and (x1 <= 150 or y0 >= 350)


def test_an_outer_regions_tag_keeps_off_an_inner_one():
    assert len(blobs(changed([Box(50, 50, 450, 450), Box(170, 170, 330, 330)])[170:330, 170:330])) == 1


def test_no_outline_runs_over_a_small_mask():
    small = Mask([200, 200, 206, 200, 206, 230, 200, 230])
    assert not changed([small, Box(20, 20, 200, 400)], MarkStyle())[200:230, 200:206].any()


def test_styles_choose_the_outline_and_the_place():
    triangle = Mask([100, 100, 400, 100, 100, 400])
    assert not changed([triangle], MarkStyle())[401, 401]
    assert changed([triangle], MarkStyle(shape="box"))[401, 401]
    ((x0, y0, _, _),) = blobs(changed([triangle], MarkStyle(shape="none", place="corner")))
    assert (x0, y0) == pytest.approx((100, 100), abs=8)


def test_a_point_is_ringed_not_covered():
    pixels = changed([Point(250, 250)])
    assert not pixels[250, 250] and pixels[250, 255]


def test_a_label_keeps_its_own_pale_colour_whatever_else_is_drawn():
    two, one = Box(100, 100, 300, 300, label="2"), Box(350, 350, 450, 450, label="1")
    alone, both = drawn([two], MarkStyle()), drawn([one, two], MarkStyle())
    assert alone[200, 99].tolist() == both[200, 99].tolist() != both[400, 349].tolist()
    assert alone[200, 99].min() >= 200


@pytest.mark.parametrize("settings", [{"shape": "fill"}, {"place": "top"}, {"scale": 0}, {"scale": float("nan")}])
def test_a_bad_style_names_its_key(settings):
    with pytest.raises(ValueError, match=f"marks.{next(iter(settings))}"):
        MarkStyle(**settings)
