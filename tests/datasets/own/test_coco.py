import json
import re
from collections import Counter

import pytest
from PIL import Image

from csteer import Box, Mask, UserError
from csteer.datasets import load_items
from csteer.datasets.own.labelled_photos import open_labels
from csteer.datasets.records import read_items, write_items
from csteer.datasets.request import BadRecords, Request, Survey
from csteer.pictures.masks import measure_mask
from csteer.pictures.media import picture_size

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
    return load_items("coco", Request("evaluate", path.parent, path, **request))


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


def test_both_directions_and_sameness_are_answered_truly_in_several_wordings(tmp_path):
    path = write(tmp_path, (DOG, OWL, OWL | {"bbox": [100, 10, 30, 30]}), count=20)
    items = loaded(path, questions=["name-open", "which", "which-open", "same"])
    for item in items:
        dog, cited = f"[{dog_label(item)}]", re.findall(r"\[\d\]", item.question)
        if item.category == "name-open":
            assert item.answer == ("Dog." if cited == [dog] else "Eagle owl.")
        elif item.category == "same":
            assert item.answer == ("No" if dog in cited else "Yes")
        else:
            assert (item.answer == dog) == ("dog" in item.question)
    # Two objects are owls, so only a list of choices can say which one is meant.
    assert Counter(item.category for item in items) == {"name-open": 40, "which": 40, "which-open": 20, "same": 40}
    assert len({item.question for item in items if item.category == "which-open"}) == 3


def test_a_reversed_comparison_names_the_landmark_first_and_asks_about_the_second_marker(tmp_path):
    items = loaded(write(tmp_path, count=20), questions=["left-reversed", "higher-reversed", "larger-reversed"])
    for item in items:
        _landmark, subject = re.findall(r"\[(\d)\]", item.question)
        assert (item.answer in ("Left", "Higher", "Larger")) == (subject == dog_label(item))
    assert set(Counter(item.answer for item in items).values()) == {20}


@pytest.mark.parametrize("questions", ["left", ["left-reversed", "left"]])
def test_a_sample_for_a_fit_asks_about_each_pair_in_both_orders(tmp_path, questions):
    row = [{"category_id": 1, "bbox": [40 * number, 40, 15, 20]} for number in range(4)]
    items = load_items("coco", Request("sample", tmp_path, write(tmp_path, row, count=10), questions=questions))
    cited = {"left": set(), "left-reversed": set()}
    for item in items:
        cited[item.category].add((item.id.split("-")[0], item.answer, *re.findall(r"\[\d\]", item.question)))
    assert (len(cited["left"]), len(items)) == (20, 40)
    assert cited["left-reversed"] == {(photo, answer, b, a) for photo, answer, a, b in cited["left"]}


def test_an_automatic_sample_leaves_half_of_a_small_dataset(tmp_path):
    request = Request("sample", tmp_path, write(tmp_path, count=10), size=192, questions="name", spares_half=True)
    assert len({item.id.split("-")[0] for item in load_items("coco", request)}) == 5


def test_is_a_asks_each_mark_about_both_names_so_half_are_yes(tmp_path):
    items = loaded(write(tmp_path, count=20), questions="is-a")
    for item in items:
        assert item.subject == ("dog" if f"[{dog_label(item)}]" in item.question else "eagle owl")
        assert (item.answer == "Yes") == (item.subject in item.question) and item.names == ("dog", "eagle owl")
    assert set(Counter((item.subject, item.answer) for item in items).values()) == {20}
    assert len({re.sub(r"\d|an? (dog|eagle owl)", "", item.question) for item in items}) == 5


def row_of(*classes):
    return [{"category_id": kind, "bbox": [16 * place, 40, 9, 9]} for place, kind in enumerate(classes)]


def with_classes(path, *names):
    categories = [{"id": number, "name": name} for number, name in enumerate(names, start=1)]
    return edited(path, lambda document: document.update(categories=categories))


def test_a_lone_object_is_named_among_other_classes_whatever_their_language(tmp_path):
    path = with_classes(write(tmp_path, [DOG]), "红细胞", "x_17", "Ölfleck", "4")
    name, among_all, *is_a = loaded(path, questions=["name", "name-all", "is-a"])
    assert (name.answer, len(name.choices)) == ("红细胞", 3) and name.answer in name.choices
    assert among_all.choices == ("红细胞", "X 17", "Ölfleck", "4")
    assert sorted(item.answer for item in is_a) == ["No", "Yes"]


def test_a_sample_names_rare_and_common_classes_equally_often_and_up_to_8_objects_a_picture(tmp_path):
    def named(path):
        return Counter(item.subject for item in load_items("coco", Request("sample", tmp_path, path, questions="name")))

    assert named(write(tmp_path, row_of(*[1] * 11, 2), count=5)) == {"dog": 5, "eagle owl": 5}
    assert named(write(tmp_path, row_of(*[1, 2] * 6), count=5)) == {"dog": 20, "eagle owl": 20}


def test_a_sample_takes_the_pictures_of_a_rare_class(tmp_path):
    def make_five_owls(document):
        for annotation in document["annotations"][:5]:
            annotation["category_id"] = 2

    path = edited(write(tmp_path, [DOG], count=100), make_five_owls)
    items = load_items("coco", Request("sample", tmp_path, path, size=10, questions="name"))
    assert Counter(item.subject for item in items) == {"dog": 5, "eagle owl": 5}


def test_the_class_names_are_stored_once_and_read_back(tmp_path):
    items = loaded(write(tmp_path, count=3), questions="is-a")
    write_items(items, tmp_path / "stored")
    assert [(item.subject, item.names) for item in read_items(tmp_path / "stored")] == [
        (i.subject, i.names) for i in items
    ]
    assert '"eagle owl"]' not in (tmp_path / "stored/items.jsonl").read_text()


def test_what_lies_mostly_inside_is_clipped_and_a_box_stands_in_for_an_empty_mask(tmp_path):
    over = DOG | {"bbox": [-3, 5, 68, 40]}
    line = OWL | {"segmentation": [[150, 70, 170, 90]]}
    polygon = DOG | {"segmentation": [[180, 10, 203, 10, 203, 30, 180, 30]]}
    assert bounds(loaded(write(tmp_path, [over, line, polygon]))[0]) == [
        (0, 5, 65, 45),
        (150, 70, 170, 90),
        (180, 10, 200, 30),
    ]


def test_every_box_is_read_with_its_place_and_faults_are_reported_not_raised(tmp_path):
    objects = [DOG | {"iscrowd": 1}, {"bbox": [1, 1, 9, 9]}, OWL | {"bbox": [500, 0, 9, 9]}]
    path = edited(write(tmp_path, objects, count=2), lambda document: document["images"][1].update(file_name="b.png"))
    labels = open_labels("coco", path)
    there, gone = map(labels.read, labels.ids)
    assert labels.classes == {"dog": 1, "eagle_owl": 2}
    assert [(one.id, one.given, one.box) for one in there.annotations] == [
        (0, "dog", Box(5, 5, 65, 45)),
        (1, None, Box(1, 1, 10, 10)),
        (2, "eagle_owl", None),
    ]
    assert "outside" in there.annotations[2].error and "b.png is not in" in gone.error
    assert [(one.place, one.error) for one in gone.annotations] == [(place, gone.error) for place in (3, 4, 5)]


def test_a_detectors_results_are_read_with_the_file_that_lists_their_pictures(tmp_path):
    (results := tmp_path / "found.json").write_text(json.dumps([OWL | {"image_id": 0, "score": 0.4}]))
    (found,) = open_labels("coco", results, write(tmp_path)).read("0").annotations
    assert (found.given, found.box) == ("eagle_owl", Box(150, 70, 170, 90))
    with pytest.raises(UserError, match="--images"):
        open_labels("coco", results)


def test_roboflows_category_for_the_whole_project_is_no_class(tmp_path):
    def add_project(document):
        document["categories"] = [category | {"supercategory": "pets"} for category in document["categories"]]
        document["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})

    assert loaded(edited(write(tmp_path), add_project))[0].names == ("dog", "eagle owl")


def test_labels_are_shuffled_by_picture_alone(tmp_path):
    path = write(tmp_path, count=60)
    first, other = ({i.id: dog_label(i) for i in loaded(path, prefer="open", seed=seed)} for seed in (0, 1))
    assert first == other
    assert 20 <= Counter(first.values())["1"] <= 40


def test_questions_are_a_list_or_one_name(tmp_path):
    path = write(tmp_path)
    together = loaded(path, questions=["which", "name-open", "which"])
    assert together == loaded(path, questions="which") + loaded(path, questions="name-open")
    assert together == loaded(path, questions="which, name-open")
    with pytest.raises(UserError, match=r"evaluate\.questions has 'wich'.* which"):
        loaded(path, questions=["name", "wich"])


def test_a_description_has_a_sentence_for_each_marker(tmp_path):
    (item,) = loaded(write(tmp_path), prefer="open")
    dog, owl = "a dog at the top left", "an eagle owl at the bottom right"
    first, second = (dog, owl) if dog_label(item) == "1" else (owl, dog)
    assert (item.answer, item.kind) == (f"[1] is {first}. [2] is {second}.", "open")


def test_one_category_works_and_close_calls_are_not_asked(tmp_path):
    row = [{"category_id": 1, "bbox": [20 * number, 40 + number, 15, 20]} for number in range(9)]
    path = edited(write(tmp_path, row), lambda document: document["categories"].pop())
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
        "empty": {"bbox": [], "segmentation": {"size": [100, 200], "counts": [20000]}},
        "0 or 1": {"iscrowd": "many"},
    }
    with pytest.raises(BadRecords) as raised:
        loaded(write(tmp_path, [*(OWL | fault for fault in faults.values()), DOG, OWL]))
    for number, (problem, cause) in enumerate(zip(sorted(raised.value.problems), faults, strict=True)):
        assert problem.startswith(f"annotation {number} (image 0): ") and cause in problem
    assert len(raised.value.items) == 8


def edited(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))
    return path


def bounds(item):
    size = picture_size(item.images[0])
    return sorted(measure_mask(r, size)[0] if isinstance(r, Mask) else (r.x0, r.y0, r.x1, r.y1) for r in item.regions)


BRUSHED = {"segmentation": {"size": [100, 200], "counts": [15000, 1000, 4000]}, "iscrowd": 1}
CVAT = {"attributes": {"occluded": False}}


def test_cvats_masks_are_kept_and_its_boxes_turned(tmp_path):
    turned = DOG | {"bbox": [20, 30, 60, 20], "attributes": {"rotation": 90.0}}
    assert bounds(loaded(write(tmp_path, [turned, OWL | BRUSHED | CVAT]))[0]) == [(40, 10, 60, 70), (150, 0, 160, 100)]


def test_a_turned_box_is_clockwise_and_cut_at_the_edge(tmp_path):
    item = loaded(write(tmp_path, [DOG | {"bbox": [0, 0, 100, 4], "attributes": {"rotation": 45}}, OWL]))[0]
    assert bounds(item)[0] == pytest.approx((45, 0, 87, 39), abs=1.5)


def test_a_file_that_flags_everything_as_a_crowd_means_only_rle(tmp_path):
    assert len(loaded(write(tmp_path, [DOG | {"iscrowd": 1}, OWL | BRUSHED]))[0].regions) == 2


def test_a_survey_counts_every_object_by_class_and_reason(tmp_path):
    objects = [DOG, DOG, OWL, OWL | BRUSHED, OWL | {"bbox": [90, 90, 3, 1]}, {"category_id": 1, "keypoints": [1, 1, 2]}]
    loaded(write(tmp_path, objects, count=3), size=1, survey=(survey := Survey(everything=True)))
    assert survey.objects == {
        "dog": {"used": 1, "beyond the marks, or on a marked object": 1, "beyond `size`": 4, "keypoints only": 3},
        "eagle owl": {"used": 1, "beyond `size`": 2, "a crowd": 3, "under 2 pixels wide or high": 3},
    }


@pytest.mark.parametrize(
    "pictures, file_name",
    [("data", "a.png"), ("images", "..\\media\\upload\\7\\a.png"), (".", "/home/x/a.png"), (".", " a.png\xa0")],
)
def test_other_tools_layouts_are_read(tmp_path, pictures, file_name):
    assert loaded(write(tmp_path, pictures=pictures, file_name=file_name))[0].images == (tmp_path / pictures / "a.png",)


def test_two_paths_that_end_alike_do_not_share_a_picture(tmp_path):
    path = edited(write(tmp_path, count=2, file_name="x/a.png"), lambda d: d["images"][1].update(file_name="y/a.png"))
    with pytest.raises(BadRecords, match=r"could be x/a\.png or y/a\.png"):
        loaded(path)


def test_quoted_numbers_and_pythons_nan_change_nothing(tmp_path):
    clean = loaded(write(tmp_path))
    quoted = DOG | {"bbox": ["5", "5.0", "60", "40"], "category_id": "1", "iscrowd": "0", "area": float("nan")}
    assert loaded(write(tmp_path, [quoted, OWL], name="b.json", width="200")) == clean


def test_a_turned_photo_with_its_stored_size_is_read_only_where_the_meaning_is_clear(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (200, 100)).save(tmp_path / "turned.jpg", exif=exif)
    polygon = {"category_id": 2, "segmentation": [[100, 50, 200, 50, 200, 100]]}  # the lower right quarter
    path = write(tmp_path, [DOG, polygon], file_name="turned.jpg")
    with pytest.raises(BadRecords, match=r"200x100 .* 100x200"):
        loaded(path)
    edited(path, lambda document: document.update(info={"contributor": "Label Studio"}))
    assert bounds(loaded(path)[0])[1] == pytest.approx((50, 100, 100, 200), abs=1)
    only_upright = write(tmp_path, [DOG, OWL | {"bbox": [50, 150, 20, 20]}], name="b.json", file_name="turned.jpg")
    assert bounds(loaded(only_upright)[0]) == [(5, 5, 65, 45), (50, 150, 70, 170)]


@pytest.mark.parametrize(
    "annotation, kind",
    [({"caption": "A dog."}, "captions"), ({"segments_info": [DOG]}, "panoptic"), ({"keypoints": [1, 1]}, "keypoints")],
)
def test_another_kind_of_coco_file_is_named(tmp_path, annotation, kind):
    with pytest.raises(UserError, match=f"a COCO file of {kind}.*instances"):
        loaded(edited(write(tmp_path, [annotation]), lambda document: document.pop("categories")))


def test_only_the_drawn_pictures_are_opened_unless_everything_is_asked_for(tmp_path):
    path = write(tmp_path, count=50)
    drawn = loaded(path, size=8)

    def lose_the_others(document):
        for image in document["images"]:
            image["file_name"] = "a.png" if drawn[0].id.startswith(f"{image['id']}-") else "gone.png"

    assert loaded(edited(path, lose_the_others), size=8) == drawn
    with pytest.raises(BadRecords, match="49 bad records"):
        loaded(path, size=8, survey=Survey(everything=True))


def test_augmented_copies_of_a_photo_are_one_group(tmp_path):
    path = write(tmp_path, file_name=(name := f"door_jpg.rf.{'ab' * 16}.png"))
    (tmp_path / "a.png").rename(tmp_path / name)
    assert loaded(path)[0].group == "door_jpg"
