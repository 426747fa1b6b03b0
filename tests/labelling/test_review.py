"""review.html, in Chromium."""

import shutil
import zipfile
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.labelling.exports import CLASSES, files_in, write_export
from tests.server.test_page import NARROW, browser  # noqa: F401

pytestmark = [pytest.mark.system, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]


@pytest.fixture
def page(browser):  # noqa: F811
    with browser.new_page(viewport=NARROW) as page:
        page.set_default_timeout(120_000)
        yield page


@pytest.fixture(autouse=True)
def every_box_is_shown():
    with patch("csteer.labelling.review.LEAST_DOUBT", 0):
        yield


def ranked(folder):
    return sorted(folder.label(), key=lambda line: -line["doubt"])


def shown(page, part):
    return page.locator(f"article:not([hidden]) .{part}").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def corrected_export(folder, lines, corrections):
    """The files that the tool would have written, had it been given the right classes."""
    names = [corrections.get(line["id"], line["given"]) for line in sorted(lines, key=lambda line: line["id"])]
    write_export(folder.root / "right", folder.dataset, list(map(CLASSES.index, names)))
    return files_in(folder.root / "right/export")


def likeliest_other(line):
    return max(set(CLASSES) - {line["given"]}, key=line["probabilities"].get)


@pytest.mark.parametrize("dataset", ["coco", "yolo", "voc"])
def test_an_export_is_corrected_with_the_keyboard_and_nothing_else_in_it_changes(page, export, dataset):
    folder, requests, faults = export(dataset), [], []
    lines = ranked(folder)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda fault: faults.append(fault))
    page.goto(address := (folder.out / "review.html").as_uri())
    assert shown(page, "where") == [f"{Path(line['image']).name}, box {line['id']}" for line in lines]
    assert shown(page, "label") == [line["given"] for line in lines] and not page.locator("main b").count()
    page.wait_for_function("() => document.querySelector('article img').naturalWidth > 0")
    assert page.locator(".fitted:not([hidden])").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    press(page, "1", "Enter", "2", "u", "ArrowRight", "1", "1", "1")
    page.reload()
    assert page.text_content("#tally") == "1 kept, 4 corrected, 1 to go"
    press(page, "c")
    page.keyboard.type((typed := likeliest_other(lines[2])).upper())
    press(page, "Enter")
    assert shown(page, "label")[1:3] == [f"✓ {lines[1]['given']}", f"{lines[2]['given']} → {typed}"]

    with page.expect_download() as saved:
        press(page, "s")
    if dataset == "coco":
        saved.value.save_as(folder.root / "export/instances.json")
    else:
        zipfile.ZipFile(saved.value.path()).extractall(folder.root / "export")
    corrections = {line["id"]: likeliest_other(line) for line in [lines[0], *lines[2:]]}
    assert files_in(folder.root / "export") == corrected_export(folder, lines, corrections)
    assert not faults and all(url.startswith((address, "data:", "blob:")) for url in requests)

    lines = ranked(folder)
    page.reload()
    assert page.text_content("#tally") == "1 kept, 0 corrected, 5 to go"
    page.select_option("#given", name := lines[0]["given"])
    assert len(shown(page, "label")) == sum(line["given"] == name for line in lines)


def test_a_large_set_leaves_the_page_only_its_most_doubtful_boxes(page, export):
    folder = export("coco")
    with patch.multiple("csteer.labelling.review", MOST_BOXES=2, MOST_FILE_BYTES=100):
        lines = ranked(folder)
    page.goto((folder.out / "review.html").as_uri())
    assert shown(page, "where") == [f"{Path(line['image']).name}, box {line['id']}" for line in lines[:2]]
    press(page, "1")

    def save_from(file):
        with page.expect_file_chooser() as chooser:
            page.click("#save")
        chooser.value.set_files(folder.root / file)

    save_from("out/labels.coco.json")
    page.get_by_text("Nothing was saved").wait_for()
    with page.expect_download() as saved:
        save_from("export/instances.json")
    right = corrected_export(folder, lines, {lines[0]["id"]: likeliest_other(lines[0])})
    assert saved.value.path().read_bytes() == right["instances.json"]

    folder.run(*folder.command("--choice", "Red", "--choice", "Blue", "--out", "colours"))
    page.goto((folder.root / "colours/review.html").as_uri())
    assert len(shown(page, "label")) == 6 and set(shown(page, "name")) == {"Red", "Blue"}
    assert not page.locator("button:visible").count()
