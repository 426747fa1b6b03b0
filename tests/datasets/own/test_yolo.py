import pytest
from PIL import Image

from csteer import Box, UserError
from csteer.datasets import load_items
from csteer.datasets.request import BadRecords, Request, Survey
from csteer.pictures.masks import measure_mask

LINES = "0 0.175 0.25 0.3 0.4\n1 0.8 0.8 0.1 0.2\n"
NAMES = "names: [dog, eagle_owl]\n"
OBJECTS = {"Dog": (5, 5, 65, 45), "Eagle owl": (150, 70, 170, 90)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("L", (200, 100)).save(folder / name, "PNG")
        else:
            (folder / name).write_bytes(text.encode())
    return folder / next(iter(files))


def one_picture(folder, lines=LINES, settings=NAMES):
    return write(folder, {"data.yaml": settings, "images/a.png": None, "labels/a.txt": lines})


def loaded(path, role="sample", **request):
    return load_items("yolo", Request(role, path, path, questions="name", **request))


def objects(items):
    """Each name that is asked for, and the bounds of the region that the question cites."""
    cited = {item.answer: next(r for r in item.regions if f"[{r.label}]" in item.question) for item in items}
    return {
        name: (r.x0, r.y0, r.x1, r.y1) if isinstance(r, Box) else measure_mask(r, (200, 100))[0]
        for name, r in cited.items()
    }


@pytest.mark.parametrize(
    "lines",
    [
        LINES,
        "\ufeff\r\n0.0\t0.175  0.25 3e-1 0.4 \r\n# a note\r\n1 0,8 0,8 0,1 0,2",
        "0 0.175 0.25 0.3 0.4 0.93\n1,0.8,0.8,0.1,0.2",
        "0 0.175 0.25 0.3 0.4\n1 0.75 0.7 0.85 0.7 0.85 0.9 0.75 0.9",
    ],
)
def test_boxes_and_polygons_come_out_in_pixels(tmp_path, lines):
    assert objects(loaded(one_picture(tmp_path, lines))) == OBJECTS


def test_shapes_over_the_edge_are_cut_and_a_pose_gives_its_box(tmp_path):
    over = one_picture(tmp_path / "over", "0 0.05 0.25 0.3 0.4\n1 0.9 0.7 1.1 0.7 1.1 1.2 0.9 1.2")
    assert objects(loaded(over)) == {"Dog": (0, 5, 40, 45), "Eagle owl": (180, 70, 200, 100)}
    poses = one_picture(tmp_path / "poses", LINES.replace("\n", " 0.1 0.1 0.9 0.9\n"), NAMES + "kpt_shape: [2, 2]")
    assert objects(loaded(poses)) == OBJECTS


@pytest.mark.parametrize(
    "settings, picture, labels, extra",
    [
        ("train: images/train", "images/train/a.jpg", "labels/train/a.txt", {}),
        ("train: ../train/images\ntest: ../test/images", "train/images/a.jpg", "train/labels/a.txt", {}),
        ("path: /content/x\ntrain: [images\\train]\nval:", "images/train/a.b.jpg", "labels/train/a.b.txt", {}),
        ("path: set\ntrain: .", "set/a.jfif", "set/a.txt", {}),
        ("train: train.txt", "images/a.jpg", "labels/a.txt", {"train.txt": "data/images/a.jpg\r\n\r\n"}),
    ],
)
def test_the_layouts_that_tools_export_are_read(tmp_path, settings, picture, labels, extra):
    files = {"data.yaml": f"{settings}\nnames:\n  0: dog\n  1: eagle owl", picture: None, labels: LINES}
    path = write(tmp_path / "data", files | extra)
    assert objects(loaded(path)) == objects(loaded(path.parent, "evaluate")) == OBJECTS


def test_a_folder_with_a_list_of_classes_needs_no_yaml(tmp_path):
    write(tmp_path, {"classes.txt": "dog\r\neagle owl\r\n\r\n", "a.png": None, "a.txt": LINES})
    assert objects(loaded(tmp_path)) == OBJECTS


def test_train_gives_the_sample_and_val_the_evaluation_wherever_the_data_lies(tmp_path):
    files = {"data.yaml": NAMES + "train: images/t\nval: images/v"}
    for split in "tv":
        files |= {f"images/{split}/a.png": None, f"labels/{split}/a.txt": LINES}
    for folder in ("here", "there"):
        path = write(tmp_path / folder, files)
        assert [loaded(path, role)[0].id for role in ("sample", "evaluate")] == [
            f"images/{split}/a.png-name-1" for split in "tv"
        ]


def test_a_survey_names_the_drawn_label_files_and_counts_those_without_a_picture(tmp_path):
    path = one_picture(tmp_path, settings=NAMES + "train: images")
    write(tmp_path, {"labels/lost.txt": LINES, "labels/classes.txt": "dog", "images/background.png": None})
    loaded(path, survey=(survey := Survey(everything=True)))
    assert survey.label_files == [tmp_path / name for name in ("labels/classes.txt", "data.yaml", "labels/a.txt")]
    assert (survey.stray_label_files, len(survey.pictures)) == (1, 2)


def test_every_bad_line_is_reported(tmp_path):
    faults = {
        "0 35 25 60 40": "divide pixels",
        "2 0.5 0.5 0.1 0.1": "class 2 has no name",
        "dog 0.5 0.5 0.1 0.1": "not made of numbers",
        "0 0.5 0.5 0.1": "has 4 numbers",
        "0 nan 0.5 0.1 0.1": "between 0 and 1",
    }
    with pytest.raises(BadRecords) as raised:
        loaded(one_picture(tmp_path, "\n".join([*faults, LINES])))
    for number, (problem, cause) in enumerate(zip(raised.value.problems, faults.values(), strict=True), start=1):
        assert problem.startswith(f"labels/a.txt, line {number}: ") and cause in problem
    assert objects(raised.value.items) == OBJECTS


@pytest.mark.parametrize(
    "settings, cause",
    [
        ("nc: 2", "`names` is missing"),
        (NAMES + "train: pictures", "`train` .* is pictures, which is not there"),
        (NAMES + "train: labels", "`train` .* no pictures"),
        ("names: [dog", "not valid YAML"),
        pytest.param("names:\n" + "- " * 2000, "nested too deeply", id="deep"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, cause):
    with pytest.raises(UserError, match=cause):
        loaded(one_picture(tmp_path, settings=settings))


def test_labels_in_the_wrong_place_are_told_where_they_belong(tmp_path):
    with pytest.raises(UserError, match=r"no picture has a label file.*labels/a\.txt"):
        loaded(write(tmp_path, {"data.yaml": NAMES, "images/a.png": None, "txt/a.txt": LINES}))


def split_into(*folders):
    return {f"{folder}/a.{ending}": text for folder in folders for ending, text in (("png", None), ("TXT", LINES))}


def folders_drawn(path):
    return [{item.images[0].parent.name for item in loaded(path, role)} for role in ("sample", "evaluate")]


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"data.yaml": NAMES + "nc: 3"}, r"data\.yaml names 2 classes.* 3"),
        ({"obj.data": "classes = 3\nnames = data/obj.names", "obj.names": "dog\nowl"}, r"obj\.names names 2 .* 3"),
        ({"coco.names": "owl\ndog", "train/_darknet.labels": "dog\nowl"}, r"coco\.names but 'dog' in .*_darknet"),
        ({"data.yaml": NAMES, "train/classes.txt": "dog\ncat"}, r"class 1 .*data\.yaml but 'cat' in .*classes\.txt"),
        ({"valid/classes.txt": "owl\ndog", "train/classes.txt": "dog\nowl"}, "train/classes.txt but .*valid/classes"),
        ({"data.yaml": NAMES, "classes.txt": "owl\ndog"}, r"class 0 .*data\.yaml but 'owl' in .*classes\.txt"),
        ({"a.yaml": NAMES, "b.yml": NAMES}, r"both .*a\.yaml and .*b\.yml"),
        ({"data.yaml": NAMES + "path: pets\ntrain: x"}, "looked for .*datasets/pets/x"),
        ({}, "no data.yaml and no classes.txt"),
    ],
)
def test_files_that_disagree_or_are_missing_are_named(tmp_path, files, cause):
    write(tmp_path, files | split_into("train", "valid"))
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": NAMES + "Train: train\nvalidation: valid", "train/classes.txt": "Dog"},
        {"pets.yaml": NAMES + "train: train\nvalid: valid", "params.yaml": "name: yolo"},
        {"train/_darknet.labels": "dog\neagle_owl", "valid/_darknet.labels": "dog\neagle_owl"},
        {
            "obj.data": "classes = 2\rtrain = data/t.txt\r# test = t.txt\rvalid = data/v.txt\rnames = data/obj.names",
            "obj.names": "dog\neagle owl",
            "coco.names": "person",
            "t.txt": "data/train/a.png",
            "v.txt": "data/valid/a.png",
        },
    ],
)
def test_each_tools_names_and_splits_are_read(tmp_path, files):
    write(tmp_path, files | split_into("train", "valid") | {"work/check/sample.png": None})
    assert objects(loaded(tmp_path)) == OBJECTS
    assert folders_drawn(tmp_path) == [{"train"}, {"valid"}]


def test_a_relative_path_is_also_looked_for_in_datasets(tmp_path):
    settings = {"data.yaml": NAMES + "path: pets\ntrain: t\nval: v"}
    assert folders_drawn(write(tmp_path, settings | split_into("datasets/pets/t", "datasets/pets/v"))) == [{"t"}, {"v"}]


def test_a_list_of_classes_is_compared_where_the_path_leads(tmp_path):
    files = {"own/data.yaml": NAMES + "path: ../pets\ntrain: t\nval: v", "pets/classes.txt": "owl\ndog"}
    with pytest.raises(UserError, match=r"'owl' in .*pets/classes\.txt"):
        write(tmp_path, files | split_into("pets/t", "pets/v"))
        loaded(tmp_path / "own")


def test_a_confidence_and_a_track_number_are_not_taken_for_a_corner(tmp_path):
    tracked = "0 0.175 0.25 0.3 0.4 0.91 1\n1 0.8 0.8 0.1 0.2 0.5 2"
    assert objects(loaded(one_picture(tmp_path / "two", tracked))) == OBJECTS
    with pytest.raises(BadRecords, match=r"0\.91 and 1 may be a box's confidence and track number"):
        loaded(one_picture(tmp_path / "one", tracked.splitlines()[0]))


def test_what_is_passed_over_is_said(tmp_path, caplog):
    settings = NAMES + "train: train\nval: valid\ntest: gone\nextra: extra.txt"
    files = {"data.yaml": settings, "extra.txt": "extra/a.png", "train/bare.png": None, "train/lost.txt": LINES}
    loaded(write(tmp_path, files | split_into("train", "valid", "extra")))
    assert all(name in caplog.text for name in ("gone", "extra/a.png", "bare.png", "lost.txt"))


def test_two_label_files_for_one_picture_must_agree(tmp_path):
    path = one_picture(tmp_path)
    write(tmp_path, {"images/a.txt": LINES.splitlines()[0]})
    with pytest.raises(BadRecords, match=r"labels/a\.txt or .*images/a\.txt"):
        loaded(path)
