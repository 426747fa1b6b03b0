from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from csteer import Box, Mask, Point, UserError
from csteer.items.item import Item
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, render_pictures, view_key
from csteer.pictures.view import close_up
from tests.clips import number_of, write_clip, write_frame
from tests.items.test_limits import png_without_pixels

STYLE = MarkStyle()
GREY = Image.new("RGB", (200, 100), "grey")


def as_it_is(size, _is_video):
    return size


def test_boxes_are_in_upright_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (40, 20), 128).save(tmp_path / "a.jpg", exif=exif)
    view = render_pictures([tmp_path / "a.jpg"], [Box(2, 25, 10, 35)], STYLE, lambda *_: (200, 400))
    (picture,) = view.pictures
    assert picture.size == (200, 400) and not picture.getexif()
    assert (picture.getpixel((19, 340)), picture.getpixel((25, 340))) == ((255, 255, 255), (128, 128, 128))


@pytest.mark.parametrize(
    "size, seen, shown",
    [
        ((640, 480), (512, 512), (640, 480)),
        ((4096, 1024), (256, 256), (2048, 512)),
        ((4096, 512), (512, 512), (4096, 512)),
        ((9000, 400), (512, 512), (4096, 400)),
        ((64, 32), (512, 512), (512, 256)),
    ],
)
def test_only_huge_and_tiny_pictures_change_size(size, seen, shown):
    assert render_pictures([Image.new("L", size)], [Point(9, 9)], STYLE, lambda *_: seen).pictures[0].size == shown


def test_many_frames_share_the_memory_of_sixteen():
    view = render_pictures([Image.new("1", (1200, 60))] * 64, [], STYLE, lambda *_: (200, 10), fps=1, frames=64)
    assert {picture.size for picture in view.pictures} == {(1024, 51)}


@pytest.mark.parametrize(
    "count, side, regions, cause",
    [
        (32, 14_000, [], "bytes of decoded pictures"),
        (1, 14_000, [Mask([0, 0, 9, 0, 9, 9])] * 100, "bytes of decoded pictures and masks"),
        (32, 4_000, [], "bytes of marked pictures"),
    ],
)
def test_what_would_take_too_many_bytes_is_refused_from_the_headers(count, side, regions, cause):
    with pytest.raises(UserError, match=cause):
        render_pictures([png_without_pixels(side, side)] * count, regions, STYLE, as_it_is)


def test_wide_pixels_are_shown_wide_and_regions_stay_in_the_stored_ones(tmp_path):
    frame = av.VideoFrame.from_image(Image.new("RGB", (64, 32))).reformat(format="yuv420p")
    clip = write_frame(tmp_path / "a.mp4", frame, sample_aspect_ratio=Fraction(2))
    view = render(Item("a", "?", "!", video=clip, regions=(Box(32, 0, 64, 32),)), STYLE, as_it_is)
    assert (view.pictures[0].size, view.areas[0].bounds) == ((128, 32), (0.5, 0, 1, 1))


def test_nothing_is_drawn_without_regions_or_over_marks_drawn_in():
    plain = render_pictures([GREY], [], STYLE, lambda *_: (512, 512))
    drawn_in = render_pictures([GREY], [Point(9, 9)], STYLE, as_it_is, marked=True)
    assert plain.pictures[0].tobytes() == drawn_in.pictures[0].tobytes() == GREY.tobytes()
    assert (plain.marked, drawn_in.marked) == (False, True)


def test_a_region_goes_on_its_own_image_and_the_source_is_untouched():
    view = render_pictures([GREY, GREY], [Box(-1, 0, 201, 100, frame=1)], STYLE, as_it_is)
    assert [picture.tobytes() == GREY.tobytes() for picture in view.pictures] == [True, False]
    assert view.marked and not view.is_video and len(GREY.getcolors()) == 1


@pytest.mark.parametrize(
    "regions, cause",
    [
        ([Box(10, 70, 50, 150)], r"region \[1\]: .* outside the 200x100 picture"),
        ([Box(50, 10, 20, 30)], "inverted"),
        ([Box(1, 1, float("nan"), 30)], "finite"),
        ([Box(0.1, 0.1, 0.6, 0.9)], "fractions"),
        ([Point(-9, 5)], "outside"),
        ([Point(5, 5, frame=1)], "no frame 1"),
        ([Point(5, 5, label="[1]")], "without brackets"),
        ([Point(5, 5, label="1"), Point(9, 9, label="1")], "twice"),
        ([Mask({"size": [100, 200], "counts": [20000]})], "empty"),
    ],
)
def test_a_bad_region_is_refused(regions, cause):
    with pytest.raises(UserError, match=cause):
        render_pictures([GREY], regions, STYLE, as_it_is)


def test_a_video_keeps_what_is_cited_or_marked_with_true_times(tmp_path):
    clip = write_clip(tmp_path / "a.mp4")
    item = Item("a", "What does [1] do in <4>-<7>?", "At <31> it sits.", video=clip, regions=(Point(50, 20, frame=45),))
    view = render(item, STYLE, as_it_is, frames=2)
    assert view.frames == tuple(map(number_of, view.pictures)) == (3, 6, 45)
    assert view.times == pytest.approx((0.1, 0.2, 1.5)) and view.cites_frames and view.marked
    assert view_key(item) == view_key(replace(item, id="b", question="And at <7>, <4>?", answer="At <999>."))
    assert len({view_key(other) for other in (item, replace(item, question="When?"), replace(item, regions=()))}) == 3


def test_threads_draw_the_same_picture():
    def pixels(_):
        regions = [Mask([10, 10, 90, 10, 50, 90]), Point(150, 50)]
        return render_pictures([GREY], regions, STYLE, as_it_is).pictures[0].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(pixels, range(8)))) == 1


def undrawn(regions, picture=GREY):
    return render_pictures([picture], regions, MarkStyle(), lambda *_: (64, 64), draw=False)


def test_hundreds_of_regions_are_laid_out_without_a_mark():
    boxes = [Box(0, 0, 100, 50)] * 300
    view = undrawn(boxes)
    assert not view.marked and len(view.pictures[0].getcolors()) == 1 and view.areas[-1].label == "300"
    assert view.areas[0].coverage(1, 4).tolist() == [[0.5, 0.5, 0, 0]]
    with pytest.raises(UserError, match="300 marked regions"):
        render_pictures([GREY], boxes, MarkStyle(), lambda *_: (64, 64))


def test_a_region_just_past_the_edge_is_clipped():
    regions = [Box(100, -3, 203, 50), Mask([100, -3, 203, -3, 203, 50, 100, 50])]
    assert [area.bounds for area in undrawn(regions).areas] == [(0.5, 0, 1, 0.5)] * 2


def test_a_close_up_has_a_margin_within_the_picture_and_more_for_a_thin_or_tiny_region():
    view = undrawn([Box(70, 25, 130, 75), Box(0, 0, 50, 50), Box(50, 48, 150, 52), Box(98, 48, 102, 52)])
    sizes = [close_up(view, area).size for area in view.areas]
    assert sizes == [pytest.approx(size, abs=1) for size in [(72, 60), (55, 55), (120, 60), (48, 48)]]


def test_numpy_numbers_are_plain_numbers():
    runs, corners = np.array([5000, 5000, 10000]), np.array([[10, 10], [50, 10], [50, 50]], np.float32)
    given = [Box(*np.arange(1, 5), label=np.int64(7), frame=np.int32(0)), Mask(corners)]
    given.append(Mask({"size": np.array([100, 200]), "counts": list(runs)}))
    plain = [Box(1, 2, 3, 4, label="7"), Mask(corners.tolist()), Mask({"size": [100, 200], "counts": runs.tolist()})]
    assert undrawn(given).areas == undrawn(plain).areas
    with pytest.raises(UserError, match="rows of pixels"):
        undrawn([Mask(np.eye(100, 200) * 255)])
