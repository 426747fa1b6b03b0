import pytest

from csteer import UserError
from csteer.datasets import load_items
from csteer.datasets.request import BadRecords, Request, Survey
from csteer.flows.init import PRESETS
from csteer.tasks.build import Build
from tests.datasets.own.test_yolo import OBJECTS, objects, write


def element(name, corners, more=""):
    sides = "".join(f"<{tag}>{n}</{tag}>" for tag, n in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
    return f"<object>{more}<name>{name}</name><bndbox>{sides}</bndbox></object>"


DOG = element("dog", (6, 6, 65, 45), element("head", (7, 7, 20, 20)).replace("object>", "part>"))
OWL = element("\n eagle_owl ", ("151.0", 71, 170, 90), "<difficult>0</difficult>")


def document(*elements, filename="a.jpg", width=200):
    size = f"<size><width>{width}</width><height>100</height></size>"
    return f"<annotation><filename>{filename}</filename>{size}{''.join(elements or (DOG, OWL))}</annotation>"


def loaded(folder, files, **request):
    write(folder, files)
    return load_items("voc", Request("sample", folder, folder, questions="name", **request))


@pytest.mark.parametrize(
    "labels, picture, filename",
    [
        ("VOC2012/Annotations/a.xml", "VOC2012/JPEGImages/a.jpg", "a.jpg"),
        ("annotations/train/a.xml", "images/train/a.png", "before it was renamed.jpg"),
        ("train/a.XML", "train/a.jpg", ""),
        ("1.xml", "images/b.jpg", "C:\\photos\\b.jpg"),
    ],
)
def test_boxes_count_from_1_and_pictures_are_found_in_the_usual_places(tmp_path, labels, picture, filename):
    text = f'\n<?xml version="1.0"?>{document(filename=filename)}'
    items = loaded(tmp_path, {labels: text, picture: None, "VOC2012/SegmentationClass/a.png": None})
    assert objects(items) == OBJECTS and items[0].images == (tmp_path / picture,)


def test_polygons_and_turned_boxes_are_drawn_and_difficult_objects_counted(tmp_path):
    corners = "<x1>5</x1><y1>5</y1><x2>65</x2><y2>5</y2><x3>65</x3><y3>45</y3><x4>5</x4><y4>45</y4>"
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    text = document(
        element("dog", (1, 1, 9, 9), f"<polygon>{corners}</polygon>"),
        element("owl", (141, 41, 180, 60), turn),
        element("cat", (90, 50, 120, 90), "<difficult>1</difficult>"),
    )
    items = loaded(tmp_path, {"a.xml": text, "a.jpg": None}, survey=(survey := Survey()))
    assert objects(items) == {"Dog": (5, 5, 65, 45), "Owl": (150, 30, 170, 70)}
    assert survey.objects["cat"] == {"flagged difficult": 1}


@pytest.mark.parametrize(
    "text, cause",
    [
        (document(DOG, OWL, element("cat", (150, 1, 300, 50))), "a.xml, object 3: .* outside the 200x100"),
        (document(DOG, OWL, element("cat", (0.1, 0.1, 0.5, 0.5))), "fractions"),
        (document(DOG, OWL, element("cat", (1, 1, "", 50))), "`xmax` is missing"),
        (document(DOG, OWL, "<object><name>cat</name></object>"), "no <bndbox>"),
        (document(width=400), "400x100 .* 200x100"),
        (document()[:-5], "not XML"),
        ("<annotations><version>1.1</version></annotations>", "export as Pascal VOC"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    with pytest.raises(BadRecords, match=cause):
        loaded(tmp_path, {"a.xml": text, "a.jpg": None})


def test_a_missing_picture_is_not_taken_from_another_split(tmp_path):
    with pytest.raises(BadRecords, match=r"train/a\.xml: there is no picture called a"):
        loaded(tmp_path, {"train/a.xml": document(), "val/a.jpg": None})
    with pytest.raises(UserError, match="no XML files"):
        loaded(tmp_path / "val", {"a.jpg": None})


def test_two_spellings_of_a_class_are_not_offered_as_a_choice(tmp_path):
    with pytest.raises(UserError, match="no `name` question"):
        loaded(tmp_path, {"a.xml": document(DOG, element("DOG", (151, 71, 170, 90))), "a.jpg": None})


@pytest.mark.parametrize(
    "lists",
    [
        {"train": "a\n", "val": "b\n", "test": "c\n", "trainval": "a\nb\n", "dog_train": "d 1"},
        {"trainval": "\ufeffa\r\n\r\n", "Test": "JPEGImages/b.jpg\nc.xml\ngone"},
    ],
)
def test_the_preset_reads_an_export_in_the_workspace_and_keeps_its_splits(tmp_path, lists, caplog):
    files = {f"ImageSets/Main/{split}.txt": text for split, text in lists.items()}
    for name in "abcd":
        files |= {f"Annotations/{name}.xml": document(), f"JPEGImages/{name}.jpg": None}
    build = Build.open(write(tmp_path, {"params.yaml": (PRESETS / "voc.yaml").read_text()} | files))
    drawn = [{item.images[0].stem for item in build.items(role)} for role in ("sample", "evaluate")]
    assert drawn == [{"a"}, {"b", "c"}] and "Annotations/d.xml" in caplog.text
