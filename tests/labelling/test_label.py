import json
import re
import shutil
from unittest.mock import ANY, patch

import pytest
import torch
from filelock import FileLock
from pycocotools.coco import COCO

from benchmarks import audit
from csteer import Box, Mask
from csteer.datasets.own.labels import spoken
from csteer.datasets.own.questions import NAME_QUESTION, as_choice
from csteer.files import read_json, write_json
from csteer.labelling import OUTPUTS, WORK
from csteer.labelling.answers import LabelSet
from tests.labelling.exports import BOXES, CLASSES, GIVEN, NAMES, SIZE, files_in, write_export
from tests.made_up_versions import make_version, picture

each_format = pytest.mark.parametrize("dataset", ["coco", "yolo", "voc"])


def outputs(folder):
    return [(folder.out / name).read_bytes() for name in OUTPUTS]


def pictures_asked_about(folder, model):
    with patch.object(model, "ask_each", wraps=model.ask_each) as ask_each:
        folder.label()
    return sum(call.args[0].size == SIZE for call in ask_each.call_args_list)


@each_format
def test_each_box_gets_what_ask_each_gives_and_the_users_files_stay(export, model, dataset):
    folder = export(dataset)
    before = files_in(folder.root / "export")
    lines = sorted(folder.label(), key=lambda line: line["id"])
    assert files_in(folder.root / "export") == before
    assert [line["image"].rpartition("/")[2] for line in lines] == [name for name in NAMES for _ in BOXES]
    assert [(line["box"], line["given"]) for line in lines] == [(BOXES[n % 2], CLASSES[k]) for n, k in enumerate(GIVEN)]
    assert [line["fitted"] for line in lines] == [True, True, False, False, False, False]

    step = -1 if dataset == "coco" else 1  # the order of the file's boxes
    names, regions = list(lines[0]["probabilities"]), [Box(*box) for box in BOXES[::step]]
    asked = model.ask_each(picture(1, SIZE), NAME_QUESTION, regions, [as_choice(spoken(n)) for n in names])[::step]
    assert sorted(names) == sorted(CLASSES) and asked[0].probabilities != asked[1].probabilities
    for line, answer in zip(lines[2:4], asked, strict=True):
        assert list(line) == ["id", "image", "box", "given", "answer", "probabilities", "steered", "fitted", "doubt"]
        assert as_choice(spoken(line["answer"])) == answer and line["steered"]
        assert list(line["probabilities"].values()) == pytest.approx(list(answer.probabilities.values()), rel=1e-3)
        assert line["doubt"] == 1 - line["probabilities"][line["given"]]

    coco = COCO(folder.out / "labels.coco.json")
    for line in lines:
        annotation, (x0, y0, x1, y1) = coco.anns[line["id"]], line["box"]
        assert annotation["bbox"] == [x0, y0, x1 - x0, y1 - y0]
        assert coco.cats[annotation["category_id"]]["name"] == line["given"]
        assert coco.imgs[annotation["image_id"]]["file_name"] == line["image"]
        assert [annotation["attributes"][f"csteer_{key}"] for key in ("answer", "doubt")] == [
            line["answer"],
            line["doubt"],
        ]


def test_a_coco_file_keeps_its_fields_and_an_earlier_questions_answers(export):
    folder = export("coco")
    folder.label()
    (folder.out / "labels.coco.json").rename(folder.root / "export/second.json")
    folder.run(*folder.command("--choice", "Red", "--choice", "Blue", "--out", "again", path="export/second.json"))
    own, written = read_json(folder.root / "export/instances.json"), read_json(folder.root / "again/labels.coco.json")
    assert all(written[key] == own[key] for key in ("info", "images", "categories"))
    for before, after in zip(own["annotations"], written["annotations"], strict=True):
        attributes = after.pop("attributes")
        assert attributes.items() >= before.pop("attributes").items() and after.items() >= before.items()
        assert attributes["csteer_answer"] in CLASSES and attributes["csteer2_answer"] in ("Red", "Blue")


def test_a_detectors_results_are_labelled(export):
    folder = export("coco")
    results = [{"image_id": image, "category_id": 6, "bbox": [14, 20, 84, 120], "score": 0.5} for image in (12, 10, 9)]
    write_json(folder.root / "results.json", results)
    assert "--images" in folder.error(*folder.command(path="results.json"))
    lines = folder.label("--images", "export/instances.json", path="results.json")
    assert [(line["id"], line["image"], line["given"]) for line in lines] == [
        (2, "a.png", CLASSES[1]),
        (1, "c.png", CLASSES[1]),
        (3, "9", CLASSES[1]),
    ]
    assert "does not list" in lines[2]["error"]
    coco = COCO(folder.out / "labels.coco.json")
    assert [(one["image_id"], one["score"]) for one in coco.loadAnns([1, 2])] == [(12, 0.5), (10, 0.5)]


def test_boxes_with_no_class_can_be_asked_any_question(export):
    folder = export("coco")
    document = read_json(path := folder.root / "export/instances.json")
    bare = [{key: one[key] for key in ("id", "image_id", "bbox")} for one in document["annotations"][:2]]
    write_json(path, {"images": document["images"], "annotations": bare})
    assert "--choice" in folder.error(*folder.command())
    assert "[1]" in folder.error(*folder.command("--question", "What colour is it?"))
    assert "two or more" in folder.error(*folder.command("--choice", "red"))
    for line in folder.label("--question", "What colour is [1]?", "--choice", "red", "--choice", "blue"):
        assert line["given"] is None and line["answer"] in ("red", "blue") and "doubt" not in line
    with patch("csteer.labelling.answers.MOST_TOKENS", 3):
        folder.run(*folder.command("--question", "What colour is [1]?", "--out", "open"))
    answers = [one["attributes"]["csteer_answer"] for one in COCO(folder.root / "open/labels.coco.json").anns.values()]
    assert len(answers) == 2 and all(answers)


def edit_coco(folder, change):
    change(document := read_json(path := folder.root / "export/instances.json"))
    write_json(path, document)


def cards(folder):
    with patch("csteer.labelling.review.LEAST_DOUBT", 0):
        folder.label()
    return json.loads(re.search(r'\{"boxes": .*\}', (folder.out / "review.html").read_text())[0])["boxes"]


def test_a_decision_stays_with_its_box_when_others_are_removed(export):
    folder = export("coco")
    before = {card["id"]: card["key"] for card in cards(folder)}
    edit_coco(folder, lambda document: document["annotations"].pop(0))
    after = {card["id"]: card["key"] for card in cards(folder)}
    assert len(after) == 5 and after.items() < before.items()


def test_a_label_that_two_pictures_share_is_corrected_once(export):
    folder = export("yolo")
    picture(0, SIZE).save(folder.root / "export/images/a.jpg")
    assert len(cards(folder)) == 6


def test_a_repeated_picture_id_gives_its_boxes_no_answer(export):
    folder = export("coco")
    edit_coco(folder, lambda document: document["images"].append({"id": 10, "file_name": "c.png"}))
    assert ["several pictures" in line.get("error", "") for line in folder.label()] == [True] * 2 + [False] * 4


def test_a_box_with_no_class_is_not_exported_as_class_zero(export):
    def change(document):
        document["categories"].append({"id": 0, "name": "dust"})
        del document["annotations"][0]["category_id"]

    edit_coco(folder := export("coco"), change)
    folder.label()
    assert read_json(folder.out / "labels.coco.json")["annotations"][0]["category_id"] == -1


def test_a_class_with_two_spellings_keeps_each_boxs_own(export):
    edit_coco(folder := export("coco"), lambda document: document["categories"][1].update(name="Red Cell"))
    assert all(line["given"] in line["probabilities"] and len(line["probabilities"]) == 2 for line in folder.label())
    assert "red_cell and Red Cell" in LabelSet("coco", folder.root / "export/instances.json", None).warnings[0]


def test_polygons_are_asked_about_as_a_build_takes_them_and_a_crowd_in_parts(export, model):
    triangle = [[140, 40, 252, 40, 140, 180]]
    edit_coco(folder := export("coco"), lambda document: document["annotations"][0].update(segmentation=triangle))
    with patch("csteer.labelling.answers.MAX_LABELS", 1), patch.object(model, "ask_each", wraps=model.ask_each) as ask:
        assert all("answer" in line for line in folder.label())
    assert [Mask(triangle)] in [call.args[2] for call in ask.call_args_list]


@each_format
def test_an_unreadable_picture_costs_only_its_own_boxes_and_never_a_finished_answer(export, model, dataset):
    folder = export(dataset)
    first, second = (folder.root / "export/images" / name for name in NAMES[:2])
    first.write_bytes(first.read_bytes()[:200])
    assert [("error" in line, "answer" in line) for line in folder.label()] == [(True, False)] * 2 + [(False, True)] * 4
    write_export(folder.root, dataset)
    assert pictures_asked_about(folder, model) == 1
    finished = outputs(folder)
    second.unlink()
    assert "missing or unreadable" in folder.error(*folder.command())
    assert outputs(folder) == finished
    (folder.out / "labels.jsonl").unlink()
    assert sum("answer" in line for line in folder.label()) == 4


def test_a_killed_run_resumes_and_asks_again_only_about_what_changed(export, model):
    folder, ask_each = export("yolo"), model.ask_each

    def killed_at_the_last(pixels, *arguments, **options):
        if pixels.tobytes() == picture(2, SIZE).tobytes():
            raise OSError(5, "Input/output error", "device")
        return ask_each(pixels, *arguments, **options)

    with patch.object(model, "ask_each", killed_at_the_last):
        folder.error(*folder.command())
    lines = folder.out / "labels.jsonl"
    assert len(lines.read_bytes().splitlines()) == 4
    lines.write_bytes(lines.read_bytes()[:-20])
    lines.chmod(0o600)
    assert pictures_asked_about(folder, model) == 1 and lines.stat().st_mode & 0o777 == 0o600
    write_export(folder.root, "yolo", given=[2] * 6)
    assert pictures_asked_about(folder, model) == 0
    assert [line["given"] for line in folder.label()] == [CLASSES[2]] * 6
    picture(7, SIZE).save(folder.root / "export/images/a.png")
    assert pictures_asked_about(folder, model) == 1


def test_results_of_another_input_question_or_version_are_never_replaced(export, tiny_model):
    folder = export("voc")
    folder.out.mkdir()
    (folder.out / "review.html").write_text("mine")
    assert "no run to resume" in folder.error(*folder.command())
    (folder.out / "review.html").unlink()
    folder.label()
    finished = outputs(folder)
    write_export(folder.root / "tuesday", "voc")
    make_version(folder.root / "other", tiny_model(), seed=1)
    assert "another data set" in folder.error(*folder.command(path="tuesday/export"))
    assert "another question" in folder.error(*folder.command("--question", "What colour is [1]?"))
    assert "another set of choices" in folder.error(*folder.command("--choice", "a", "--choice", "b"))
    assert "another version" in folder.error(*folder.command("--vectors", "other"))
    assert "is a file" in folder.error(*folder.command("--out", "out/labels.jsonl"))
    with FileLock(folder.out / WORK / "lock"):
        assert "another csteer label" in folder.error(*folder.command())
    assert outputs(folder) == finished


def test_the_audit_benchmark_counts_swaps_and_weighs_classes_alike(export, monkeypatch):
    folder = export("voc")
    monkeypatch.chdir(folder.root)
    (folder.root / "export/ImageSets/Main").mkdir(parents=True)
    (folder.root / "export/ImageSets/Main/test.txt").write_text("a\nc\n")
    audit.main(["version", "export", "--out", "out", "--swapped-copy", "copy"])
    audit.main(["version", "copy", "--out", "again", "--truth", "export"])
    results = json.loads((folder.root / "again/audit.json").read_text())
    assert [results[part]["boxes"] for part in ("held_out", "fitted")] == [2, 2]
    assert results["swapped_before_the_fit"] == {"swapped": 2, "found": 2}

    always_a = {"image": "", "box": [], "answer": "a", "probabilities": {"a": 0.9, "b": 0.1}, "doubt": 0}
    lines = [always_a | {"id": number, "given": "b" if number >= 90 else "a"} for number in range(100)]
    assert [audit.accuracies(lines)[name] for name in ("accuracy", "balanced_accuracy")] == [0.9, 0.5]
    assert audit.found(lines, {95: "a", 88: "b", 89: "b"}) == 2


def test_pictures_side_by_side_get_the_lines_that_they_get_in_turn(export):
    folder, threads = export("yolo"), torch.get_num_threads()
    in_turn = folder.label()
    shutil.rmtree(folder.out)
    torch.set_num_threads(2)
    try:
        assert folder.label() == [
            line | {"doubt": pytest.approx(line["doubt"], abs=1e-4), "probabilities": ANY} for line in in_turn
        ]
    finally:
        torch.set_num_threads(threads)
