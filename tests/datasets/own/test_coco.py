import json
import re
from collections import Counter

import pytest
from PIL import Image

from csteer import Box, Mask, UserError
from csteer.datasets.own.coco import load
from csteer.datasets.problems import BadRecords
from csteer.datasets.request import Request

DOG = {"category_id": 1, "bbox": [5, 5, 60, 40]}
OWL = {"category_id": 2, "bbox": [150, 70, 20, 20]}


def write(folder, objects=(DOG, OWL), count=1, name="a.json", pictures=".", **image):
    (folder / pictures).mkdir(parents=True, exist_ok=True)
    Image.new("L", (200, 100)).save(folder / pictures / "a.png")
    placed = [annotation | {"image_id": number} for number in range(count) for annotation in objects]
    document = {
        "images": [
            {"id": number, "file_name": "a.png", "width": 200, "height": 100} | image for number in range(count)
        ],
        "annotations": [{"id": number} | annotation for number, annotation in enumerate(placed)],
        "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "eagle_owl"}],
    }
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(document), encoding="utf-8-sig")
    return folder / name


def loaded(path, **request):
    return load(Request("evaluate", path.parent, path, **request))


def dog_label(item):
    return next(region.label for region in item.regions if region.x0 == 5)


def test_answers_are_true_and_each_choice_is_right_equally_often(tmp_path):
    items = loaded(write(tmp_path, count=40))
    for item in items:
        about_the_dog = re.search(r"\[(\d)\]", item.question)[1] == dog_label(item)
        assert (item.answer in ("Dog", "Left", "Higher", "Larger")) == about_the_dog
        assert item.answer in item.choices
    answers = Counter(item.answer for item in items)
    assert answers == dict.fromkeys(["Dog", "Eagle owl", "Left", "Right", "Higher", "Lower", "Larger", "Smaller"], 40)
    assert len({item.id for item in items}) == len(items)
    assert len({item.regions for item in items[:8]}) == 1


def test_labels_are_shuffled_by_picture_and_seed(tmp_path):
    path = write(tmp_path, count=60)
    first, again, other = ({i.id: dog_label(i) for i in loaded(path, prefer="open", seed=seed)} for seed in (0, 0, 1))
    assert first == again != other
    assert 20 <= Counter(first.values())["1"] <= 40


def test_a_description_has_a_sentence_for_each_marker(tmp_path):
    (item,) = loaded(write(tmp_path), prefer="open")
    dog, owl = "a dog at the top left", "an eagle owl at the bottom right"
    first, second = (dog, owl) if dog_label(item) == "1" else (owl, dog)
    assert (item.answer, item.kind) == (f"[1] is {first}. [2] is {second}.", "open")


def test_one_category_works_and_close_calls_are_not_asked(tmp_path):
    row = [{"category_id": 1, "bbox": [20 * number, 40 + number, 15, 20]} for number in range(9)]
    path = write(tmp_path, row)
    assert [(item.category, len(item.regions)) for item in loaded(path)] == [("left", 4)] * 2
    with pytest.raises(UserError, match="no `name` question"):
        loaded(path, questions="name")


def test_masks_are_used_and_crowds_and_specks_left_out(tmp_path):
    polygon = [[150, 70, 170, 70, 160, 90]]
    crowd, speck = OWL | {"bbox": [90, 0, 40, 40], "iscrowd": 1}, OWL | {"bbox": [90, 90, 3, 0]}
    item = loaded(write(tmp_path, [DOG | {"segmentation": []}, OWL | {"segmentation": polygon}, crowd, speck]))[0]
    assert sorted(type(region).__name__ for region in item.regions) == [Box.__name__, Mask.__name__]


@pytest.mark.parametrize(
    "name, pictures", [("a.json", "images"), ("annotations/instances_val2017.json", "val2017"), ("a.json", ".")]
)
def test_pictures_are_found_in_the_usual_places(tmp_path, name, pictures):
    assert loaded(write(tmp_path, name=name, pictures=pictures))[0].images == (tmp_path / pictures / "a.png",)


def test_two_different_pictures_of_one_name_are_refused(tmp_path):
    Image.new("L", (200, 100), 255).save(tmp_path / "a.png")
    with pytest.raises(BadRecords, match="could be"):
        loaded(write(tmp_path, pictures="images"))


@pytest.mark.parametrize(
    "image, cause", [({"width": 100, "height": 200}, "100x200 .* 200x100"), ({"file_name": "b.png"}, "b.png is not in")]
)
def test_a_bad_image_is_reported_once(tmp_path, image, cause):
    with pytest.raises(BadRecords, match=f"1 bad record:\n  image 0: .*{cause}"):
        loaded(write(tmp_path, **image))


def test_every_bad_annotation_is_reported(tmp_path):
    faults = {
        "outside": {"bbox": [150, 70, 170, 90]},
        "fractions": {"bbox": [0.7, 0.7, 0.6, 0.6]},
        "does not list": {"category_id": 9},
        "empty": {"segmentation": {"size": [100, 200], "counts": [20000]}},
        "0 or 1": {"iscrowd": "0"},
    }
    with pytest.raises(BadRecords) as raised:
        loaded(write(tmp_path, [*(OWL | fault for fault in faults.values()), DOG, OWL]))
    for number, (problem, cause) in enumerate(zip(raised.value.problems, faults, strict=True)):
        assert problem.startswith(f"annotation {number} (image 0): ") and cause in problem
    assert len(raised.value.items) == 8
