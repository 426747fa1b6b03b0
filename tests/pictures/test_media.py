import numpy as np
import pytest
from PIL import Image

from csteer import UserError
from csteer.pictures.identity import picture_id
from csteer.pictures.media import open_picture, open_scaled, picture_size


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_turned_picture_comes_out_upright_and_untagged(tmp_path, suffix, mode):
    stored = Image.new(mode, (40, 20))
    stored.paste("white", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"a.{suffix}"
    stored.save(path, exif=exif)
    with path.open("rb") as file, Image.open(file) as in_memory:
        for source in (path, path.read_bytes(), in_memory):
            upright = open_picture(source)
            assert upright.size == picture_size(source) == (20, 40)
            assert upright.getpixel((10, 5))[0] > 200 and upright.getpixel((10, 35))[0] < 50
            assert not upright.getexif()
            assert open_picture(upright).size == (20, 40)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(np.array([[0, 32896, 65535]], dtype=np.uint16)).save(tmp_path / f"a.{suffix}")
    assert np.asarray(open_picture(tmp_path / f"a.{suffix}"))[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


@pytest.mark.parametrize("kind", [np.float32, np.int32, np.uint16])
@pytest.mark.parametrize("values", [(0, 128, 255), (0, 2048, 4095), (0, 32896, 65535)])
def test_deep_pictures_are_visible_whatever_their_range(tmp_path, kind, values):
    Image.fromarray(np.array([values], kind)).save(tmp_path / "a.tiff")
    assert np.asarray(open_picture(tmp_path / "a.tiff"))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("values", [(0, 0.5, 1), (-1000, 0, 1000), (np.nan, 0.5, 1), (0, 0.51, 1.02), (0, 5e8, 1e9)])
def test_measurements_in_floats_are_visible(values):
    assert np.asarray(open_picture(Image.fromarray(np.array([values], np.float32))))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("mode, suffix", [("L", "png"), ("P", "gif"), ("1", "png"), ("CMYK", "jpg"), ("LA", "png")])
def test_red_can_be_drawn_on_any_picture(tmp_path, mode, suffix):
    Image.new("RGB", (8, 8), "white").convert(mode).save(tmp_path / f"a.{suffix}")
    picture = open_picture(tmp_path / f"a.{suffix}")
    picture.paste("red", (0, 0, 4, 4))
    assert (picture.getpixel((0, 0)), picture.getpixel((7, 7))) == ((255, 0, 0), (255, 255, 255))


def test_what_is_clear_shows_white(tmp_path):
    Image.new("P", (2, 2)).save(tmp_path / "a.gif", transparency=0)
    assert open_picture(tmp_path / "a.gif").getpixel((0, 0)) == (255, 255, 255)
    assert open_picture(Image.new("RGBA", (2, 2), (255, 0, 0, 128))).getpixel((0, 0)) == (255, 127, 127)


def test_the_id_follows_the_pixels_not_the_file(tmp_path):
    for name in ("a.png", "b.tiff"):
        Image.new("RGB", (4, 6), "red").save(tmp_path / name)
    assert picture_id(tmp_path / "a.png") == picture_id(tmp_path / "b.tiff")
    Image.new("RGB", (6, 4), "red").save(tmp_path / "a.png", compress_level=0)
    assert picture_id(tmp_path / "a.png") != picture_id(tmp_path / "b.tiff")


@pytest.mark.parametrize(
    ("name", "kind", "values", "stored"),
    [
        ("a.png", np.uint16, (0, 2048, 4095), "f4d57a8d141268fce861"),
        ("a.tiff", np.uint16, (0, 2048, 4095), "f4d57a8d141268fce861"),
        ("a.tiff", np.float32, (0, 0.3, 0.9), "44eb4d7181a0a18023b6"),
        ("a.png", np.uint8, (0, 128, 255), "6e87e24e942e05db0ec7"),
    ],
)
def test_ids_are_those_that_stored_versions_hold(tmp_path, name, kind, values, stored):
    Image.fromarray(np.array([values], kind)).save(tmp_path / name)
    assert picture_id(tmp_path / name) == stored


def test_dark_deep_pictures_have_ids_of_their_own(tmp_path):
    for name, values in (("a.png", (0, 100, 200)), ("b.png", (200, 100, 0))):
        Image.fromarray(np.array([values], np.uint16)).save(tmp_path / name)
    assert picture_id(tmp_path / "a.png") != picture_id(tmp_path / "b.png")


def test_a_bad_file_is_the_users_to_mend(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "a.png")
    cut_short = (tmp_path / "a.png").read_bytes()[:500]
    for source, cause in ((tmp_path / "b.png", "does not exist"), (b"text", "known picture"), (cut_short, "truncated")):
        with pytest.raises(UserError, match=cause):
            open_picture(source)


def test_a_kept_picture_bears_no_earlier_marks_and_follows_its_file(tmp_path):
    Image.new("RGB", (8, 8), "red").save(path := tmp_path / "a.bmp")
    for source in (path, path.read_bytes()):
        open_scaled(source, (4, 4)).putpixel((0, 0), (0, 0, 0))
        assert open_scaled(source, (4, 4)).getcolors() == [(16, (255, 0, 0))]
    Image.new("RGB", (8, 8), "blue").save(path)
    assert open_scaled(path, (4, 4)).getcolors() == [(16, (0, 0, 255))]
