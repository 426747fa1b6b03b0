import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import date
from html import escape
from pathlib import Path

import pytest
from PIL import Image

from csteer.cli.common import print_verdict
from csteer.pictures.view import View
from csteer.report.page import ARMS, SITES, report_page
from csteer.vectors import VectorSet
from csteer.verdict.arms import Outcome
from tests.verdict.scripted import questions, scripted_verdict
from tests.verdict.test_guards import guard

HOSTILE = "<script>document.title='ran'</script><b id=\"injected\">"
FOLDER = Path(__file__).parents[1] / "stored" / "format-1"
STORED = VectorSet.open(FOLDER, FOLDER / "verdict.json")
LONG = "a_category_with_no_space_" * 6
ITEMS = questions(LONG, 45, question=f"What is [2]? {HOSTILE}") + questions(HOSTILE, 12) + questions("one", 1)


def say(item, steered):
    return "Cat." if steered == (item.category == LONG) else HOSTILE


@pytest.fixture(scope="module")
def verdict():
    sweep = [replace(cell, layers=(cell.layers[0] + 4 * part,)) for part in range(8) for cell in STORED.verdict.sweep]
    about = {"dataset": "jsonl", "data_file": "pets.jsonl", "guards": {"captions": guard(20)}}
    return replace(scripted_verdict(ITEMS, say), sweep=sweep, **about)


@pytest.fixture(scope="module")
def page(verdict):
    items = [replace(item, images=(Path(item.id),)) for item in ITEMS]
    outcomes = [
        Outcome(item.id, arm, say(item, arm == "steered"), float(say(item, arm == "steered") == "Cat."))
        for item in items
        for arm in ("baseline", "steered")
    ]
    rewrites = [{"item": "a", "score": 0.2, "text": f"[1] is red {HOSTILE}", "rewrite": f"[1] is blue {HOSTILE}"}]

    def show(_item):
        return View((Image.new("RGB", (640, 200)),), True)

    return report_page("pets", verdict, STORED.provenance, items, outcomes, show, rewrites, rewrites)


def test_the_report_stands_alone_and_highlights_the_changes(page):
    assert "<del>red</del>" in page and "<ins>blue</ins>" in page and page.count("<figure>") == 8
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<script" not in page


def test_the_report_says_what_it_is_about_whether_to_ship_and_what_its_terms_mean(page, verdict):
    wanted = ["<b>pets</b>", date.today().isoformat(), "pets.jsonl", "Do not ship", "Showing 4 of 45 answers"]
    wanted += [*(ARMS[arm] for arm in verdict.arms), SITES["query_markers"], "1 question<"]
    assert [text for text in wanted if text not in page] == []
    assert not re.search(r"\b1 (answers|questions)", page)


def test_the_terminal_shows_the_category_that_fell(verdict, capsys):
    print_verdict(verdict.to_json())
    printed = capsys.readouterr().out
    assert re.search(r"12 +100.0% +0.0% +-100.0 to \S+ +hurts", printed) and "guard captions" in printed


def shown_by_chromium(page, folder):
    (folder / "report.html").write_text(page, encoding="utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "dump-dom", f"user-data-dir={folder / 'profile'}"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *(f"--{flag}" for flag in flags), (folder / "report.html").as_uri()]
    return subprocess.check_output(command, text=True, timeout=120)


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_model_text_as_text(page, tmp_path):
    shown = shown_by_chromium(page, tmp_path)
    assert "<title>csteer:" in shown and '<b id="injected">' not in shown and "&lt;script&gt;" in shown
    assert "held-out questions" in shown and 'class="chosen"' in shown


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_nothing_is_cut_off_on_a_phone(page, tmp_path):
    # A headless window is never as narrow as a phone, and the report runs no script, so a frame measures it.
    measure = """const all = [...this.contentDocument.querySelectorAll('body *')];
        const cut = all.filter(e => e.getBoundingClientRect().right > 360
            || (e.matches('td, th, p, li, dd') && e.scrollWidth > e.clientWidth + 1));
        document.body.textContent = `measured ${all.length > 200}, cut: [${cut.map(e => e.tagName)}]`"""
    frame = f'<iframe width="360" height="800" onload="{escape(measure)}" srcdoc="{escape(page)}"></iframe>'
    assert "measured true, cut: []" in shown_by_chromium(frame, tmp_path)
