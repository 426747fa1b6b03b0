import re
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import get_args

import pytest
from PIL import Image

from csteer.cli.common import print_verdict
from csteer.pictures.view import View
from csteer.plan import Site
from csteer.registry.versions import naming_version
from csteer.report import ARMS, SITES, report_page
from csteer.verdict.arms import CONTROLS, Outcome
from tests.verdict.scripted import STORED, guard, number_of, questions, scripted_verdict
from tests.verdict.test_guards import described

HOSTILE = "<script>document.title='ran'</script><b id=\"injected\">"
LONG = "a_category_with_no_space_" * 6
NAMES = (HOSTILE, LONG, *(f"class {letter}" for letter in "abcdefghijklmn"))
NAMING = [
    replace(item, answer=name, subject=name)
    for item in questions(LONG, 45, question=f"What is [2]? {HOSTILE}", choices=NAMES, names=NAMES)
    for name in [NAMES[number_of(item) % len(NAMES)]]
]
ITEMS = NAMING + questions(HOSTILE, 12, choices=("Cat.", HOSTILE)) + questions("one", 1)


def say(item, steered):
    is_right = steered == (item.category == LONG) and (item.category, number_of(item)) != (LONG, 2)
    return item.answer if is_right else next(text for text in (HOSTILE, LONG) if text != item.answer)


@pytest.fixture(scope="module")
def verdict():
    sweep = [replace(cell, layers=(cell.layers[0] + 4 * part,)) for part in range(8) for cell in STORED.verdict.sweep]
    about = {"dataset": "jsonl", "data_file": "pets.jsonl", "vectors": "0123456789"}
    about["guards"] = {"captions": guard(20), "general": described(lambda _: "Bag.")}
    return replace(scripted_verdict(ITEMS, say), sweep=sweep, **about)


@pytest.fixture(scope="module")
def page(verdict):
    items = [replace(item, images=(Path(item.id),)) for item in ITEMS]
    outcomes = [
        Outcome(item.id, arm, say(item, arm == "steered"), float(say(item, arm == "steered") == item.answer))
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
    wanted = [
        "pets, vectors 01234567",
        "<dt>choices",
        "chance&nbsp;50.0%",
        date.today().isoformat(),
        "pets.jsonl",
        "Do not ship",
        "Showing 4 of 44 answers",
    ]
    wanted += [*(ARMS[arm] for arm in verdict.arms), SITES["query_markers"], "1 question;"]
    assert [text for text in wanted if text not in page] == []
    assert not re.search(r"\b1 (answers|questions)|baseline|no-effect-shown", re.sub(r"<[^>]*>", " ", page))
    assert '"version">models:/pets/3</b>' in naming_version(page, "models:/pets/3")


def test_every_site_and_arm_has_its_explanation():
    assert SITES.keys() == set(get_args(Site)) and ARMS.keys() == {"baseline", "steered", *CONTROLS}


def test_the_terminal_shows_the_category_that_fell(verdict, capsys):
    print_verdict(verdict.to_json())
    printed = capsys.readouterr().out
    assert re.search(r"12 +50.0% +100.0% +100.0% +0.0% +-100.0 to \S+ +hurts", printed) and "guard captions" in printed


# The elements that stick out, hide part of their text, or break a word of a table's heading.
SPOILT = """() => [...document.querySelectorAll('body *')].filter(element => {
    const isCut = element.matches('td, th, p, li, dd') && element.scrollWidth > element.clientWidth + 1;
    const isOneWord = element.matches('.scores th') && !element.textContent.trim().includes(' ');
    const text = document.createRange();
    text.selectNodeContents(element);
    const isBroken = isOneWord && text.getClientRects().length > 1;
    return element.getBoundingClientRect().right > innerWidth || isCut || isBroken;
}).map(element => element.outerHTML.slice(0, 80))"""


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_all_of_it_wide_and_narrow_and_model_text_as_text(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--no-proxy-server"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=False)
        shown = browser.new_page()
        shown.set_content(page)
        assert shown.title().startswith("csteer:") and not shown.locator("#injected").count()
        assert HOSTILE in shown.inner_text("body") and shown.locator(".chosen").count()
        assert shown.locator("#confusion tr:has(> th:text-is('class a')) td").all_inner_texts()[:3] == ["1", "", "2"]
        for width in (1280, 720, 360, 320):
            shown.set_viewport_size({"width": width, "height": 800})
            assert shown.evaluate(SPOILT) == [], width
