import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from PIL import Image

from csteer.files import read_json
from csteer.items.item import Item
from csteer.pictures.view import View
from csteer.provenance import Provenance
from csteer.report.page import report_page
from csteer.verdict.arms import Outcome
from csteer.verdict.record import Verdict

HOSTILE = "<script>document.title='ran'</script><b id=\"injected\">"


@pytest.fixture
def page(built):
    verdict = built.first["verdict"] | {
        "by_category": {name: {"n": 1, "baseline": 0, "steered": 1} for name in (HOSTILE, "b")}
    }
    fixed = Item("fixed", HOSTILE, "truth")
    outcomes = [
        Outcome(item, arm, HOSTILE, float(score))
        for item, scores in (("fixed", "01"), ("broken", "10"))
        for arm, score in zip(("baseline", "steered"), scores, strict=True)
    ]
    rewrites = [{"item": "a", "score": 0.2, "text": f"[1] is red {HOSTILE}", "rewrite": f"[1] is blue {HOSTILE}"}]
    provenance = read_json(built.root / "data/vectors/vectors.json")
    return report_page(
        Verdict.from_json(verdict),
        Provenance.from_json(provenance),
        [fixed, replace(fixed, id="broken")],
        outcomes,
        lambda _: View((Image.new("RGB", (9, 9)),), True),
        rewrites,
        rewrites,
    )


def test_the_report_stands_alone_and_highlights_the_changes(page):
    assert "<del>red</del>" in page and "<ins>blue</ins>" in page and page.count("<figure>") == 2
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<script" not in page


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_model_text_as_text(page, tmp_path):
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "dump-dom",
    ]
    flags += [
        f"user-data-dir={tmp_path / 'profile'}",
        "host-resolver-rules=MAP * ~NOTFOUND",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.check_output(
        ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "report.html").as_uri()], text=True, timeout=120
    )
    assert "<title>csteer:" in shown and '<b id="injected">' not in shown and "&lt;script&gt;" in shown
    assert "held-out questions" in shown and 'class="chosen"' in shown
