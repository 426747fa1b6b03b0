"""The real hub client against a hub of our own on 127.0.0.1."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from csteer.datasets import load_items
from csteer.datasets.request import NeedsDownload, Request
from csteer.errors import UserError
from tests.benchmark_files import (
    embedded,
    png,
    write_blink,
    write_inst_it_images,
    write_parquet,
    write_vip_bench,
    write_zip,
)

COMMIT = "c" * 40


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        root, url = self.server.root, unquote(urlsplit(self.path).path)
        files = {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        ids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        name = re.sub(r".*/resolve/\w+/", "", url)
        if name in files:
            self.server.fetched.add(name)
            body = files[name]
        elif "/tree/" in url:
            tree = [{"type": "file", "path": path, "size": len(files[path]), "oid": ids[path]} for path in files]
            body = json.dumps(tree).encode()
        else:
            body = json.dumps({"id": "mock/dataset", "sha": COMMIT}).encode()
        self.send_response(200 if files else 404)
        for header in (("Content-Length", len(body)), ("ETag", f'"{ids.get(name)}"'), ("X-Repo-Commit", COMMIT)):
            self.send_header(*header)
        self.end_headers()
        return body

    def log_message(self, *_):
        """Silent."""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_drawn_pictures_are_fetched_and_a_dry_run_fetches_nothing(hub, tmp_path):
    write_inst_it_images(hub.root, 5)
    with pytest.raises(NeedsDownload, match=r"inst_it_dataset_image_51k\.json from .*Inst-IT/Inst-It-Dataset"):
        load_items("inst-it-image", Request("sample", tmp_path, size=1, download=False))
    assert not hub.fetched

    (item,) = load_items("inst-it-image", Request("sample", tmp_path, size=1))
    name = item.images[0].name
    assert hub.fetched == {"inst_it_dataset_image_51k.json", f"images_vpt/a/{name}", f"images_raw/a/{name}"}

    hub.fetched.clear()
    assert load_items("inst-it-image", Request("sample", tmp_path, size=1, download=False)) == [item]
    with pytest.raises(NeedsDownload, match="images_"):
        load_items("inst-it-image", Request("sample", tmp_path, size=2, download=False))
    assert not hub.fetched


def test_video_frames_come_from_the_zip(hub, tmp_path):
    table = "video_open_ended/test-00000-of-00001.parquet"
    row = {"question_id": "001-01", "question": "At <1>?", "answer": "[1] sits.", "video_path": "videos_vpt/001"}
    write_parquet(hub.root / table, [row])
    write_zip(hub.root / "videos_vpt.zip", ["videos_vpt/001/1.jpg"])
    write_zip(hub.root / "images_vpt.zip", ["images_vpt/001.jpg"])
    (item,) = load_items("inst-it-video-oe", Request("evaluate", tmp_path))
    assert (item.video / "1.jpg").read_bytes() == png(0)
    assert hub.fetched == {table, "videos_vpt.zip"}


def test_embedded_pictures_need_only_their_table(hub, tmp_path):
    table = "image_open_ended/test-00000-of-00001.parquet"
    write_parquet(hub.root / table, [{"question_id": "1-1", "question": "?", "answer": "[1]", "image": embedded(3)}])
    write_zip(hub.root / "videos_vpt.zip", ["videos_vpt/001/1.jpg"])
    (item,) = load_items("inst-it-image-oe", Request("evaluate", tmp_path))
    assert (item.images[0].read_bytes(), hub.fetched) == (png(3), {table})


@pytest.mark.parametrize(("name", "write", "count"), [("blink", write_blink, 3), ("vip-bench", write_vip_bench, 2)])
def test_the_other_benchmarks_download(hub, tmp_path, name, write, count):
    write(hub.root)
    assert [item.images[0].is_file() for item in load_items(name, Request("evaluate", tmp_path))] == [True] * count


def test_a_failed_download_and_an_unexpected_layout_say_how_to_fetch_by_hand(hub, tmp_path):
    with pytest.raises(UserError, match=r"cannot download mucai/ViP-Bench.*hf download"):
        load_items("vip-bench", Request("evaluate", tmp_path))
    write_blink(hub.root)
    with pytest.raises(UserError, match=r"not where csteer looks.*hf download.*evaluate\.path"):
        load_items("vip-bench", Request("evaluate", tmp_path))
