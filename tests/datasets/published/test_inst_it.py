import pytest

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.items.markers import labels_in
from tests.benchmark_files import write_inst_it_images
from tests.shared_data import DATA, needs_data


@needs_data
def test_the_rebuilt_sample_loads(tmp_path):
    request = Request("sample", tmp_path, DATA / "inst-it/train-sample")
    images, (video,) = load_items("inst-it-image", request), load_items("inst-it-video", request)
    assert len({item.id for item in images}) == len(list(video.video.iterdir())) == 12
    for item in (*images, video):
        assert item.marked and not item.plain
        assert set(labels_in(item.answer)) <= set(labels_in(item.question))


def test_odd_instance_keys_and_the_plain_picture(tmp_path):
    write_inst_it_images(tmp_path, 1)
    (item,) = load_items("inst-it-image", Request("sample", tmp_path, tmp_path / "inst_it_dataset_image_51k.json"))
    assert labels_in(item.question) == ["1", "2", "3", "10"]
    assert item.plain == (tmp_path / "images_raw/a/0.jpg",)


def test_a_missing_picture_is_named(tmp_path):
    write_inst_it_images(tmp_path, 2)
    (tmp_path / "images_vpt/a/1.jpg").unlink()
    with pytest.raises(UserError, match=r"lacks images_vpt/a/1\.jpg"):
        load_items("inst-it-image", Request("sample", tmp_path, tmp_path))


def test_two_candidate_files_are_not_guessed_between(tmp_path):
    for name in ("image_a.json", "image_b.json"):
        (tmp_path / name).write_text("[]")
    with pytest.raises(UserError, match=r"image_a\.json, image_b\.json"):
        load_items("inst-it-image", Request("sample", tmp_path, tmp_path))
