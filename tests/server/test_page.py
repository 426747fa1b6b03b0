"""The page, in Chromium."""

import shutil

import pytest
from PIL import ExifTags, Image

from csteer import Box
from tests.made_up_versions import picture
from tests.server.running import running

pytestmark = [pytest.mark.system, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--no-proxy-server"]
BOXES = [Box(20, 20, 100, 140), Box(160, 40, 260, 180)]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE, chromium_sandbox=False, timeout=240_000
        )
        page = browser.new_page(viewport={"width": 360, "height": 900})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def drag(page, box, size):
    """From the lower right corner to the upper left one."""
    area = page.locator("canvas").bounding_box()
    for x, y, button in [(box.x1, box.y1, page.mouse.down), (box.x0, box.y0, page.mouse.up)]:
        page.mouse.move(area["x"] + x / size[0] * area["width"], area["y"] + y / size[1] * area["height"])
        button()


def ask(page):
    page.click("#ask")
    page.wait_for_selector("#ask:enabled")
    return page.text_content("#plain"), page.text_content("#steered")


def test_boxes_drawn_on_a_turned_photo_give_the_plain_and_the_steered_answer(page, model, tmp_path):
    photo, exif, choices = tmp_path / "photo.jpg", Image.Exif(), ["<b>cat</b>", "<i>dog</i>"]
    exif[ExifTags.Base.Orientation] = 6
    picture(size=(200, 280)).save(photo, exif=exif)
    requested = []
    page.on("request", lambda request: requested.append(request))
    with running(lambda: model, key="secret") as client:
        address = f"http://127.0.0.1:{client.base_url.port}/"
        page.goto(address)
        page.fill("#key", "secret")
        page.press("#key", "Tab")
        page.get_by_text(model.version).wait_for()
        page.set_input_files("#file", photo)
        page.wait_for_selector("canvas")
        for box in [*BOXES, Box(5, 5, 50, 50)]:
            drag(page, box, (280, 200))
        page.click("#undo")
        shown = ask(page)
        sent = [region["box"] for region in requested[-1].post_data_json["regions"]]
        assert sent == [pytest.approx([box.x0, box.y0, box.x1, box.y1], abs=2) for box in BOXES]
        regions = [Box(*box) for box in sent]
        assert shown == tuple(model.ask(photo, "What is [1]?", regions=regions, steer=steer) for steer in (False, True))
        assert shown[0] != shown[1]
        assert model.version in page.text_content("#steered-note")

        page.fill("#choices", "\n".join(choices))
        assert set(ask(page)) <= set(choices) and not page.locator("#answers b, #answers i").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.fill("#question", "What is [3]?")
        assert ask(page) == ("", "") and "[3] has no region" in page.text_content("#error")
    assert all(request.url.startswith((address, "data:")) for request in requested)
