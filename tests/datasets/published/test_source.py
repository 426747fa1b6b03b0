"""The real hub client against a hub of our own on 127.0.0.1."""

import hashlib
import json
import os
import re
import zipfile
from contextlib import suppress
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
        body = self.do_HEAD()
        if self.server.cuts and "Range" in self.headers and len(body) > 1:
            self.server.cuts, body = self.server.cuts - 1, body[:1]
        with suppress(ConnectionError):  # a client hangs up on a whole file where it asked for a part
            self.wfile.write(body)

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
        part = self.server.sends_parts and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if part:
            body = body[int(part[1]) : int(part[2]) + 1]
        self.server.sent += len(body) * (self.command == "GET")
        self.send_response(206 if part else 200 if files else 404)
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
        server.sends_parts, server.sent, server.cuts = True, 0, 0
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


def test_only_the_drawn_files_are_read_out_of_an_archive_and_a_dry_run_gives_the_sizes(hub, tmp_path):
    write_inst_it_images(loose := tmp_path / "loose", 5)
    hub.root.mkdir()
    (loose / "inst_it_dataset_image_51k.json").rename(hub.root / "inst_it_dataset_image_51k.json")
    for folder in ("images_vpt", "images_raw"):
        with zipfile.ZipFile(hub.root / f"{folder}.zip", "w") as archive:
            for file in (loose / folder).rglob("*.*"):
                archive.write(file, file.relative_to(loose))
            archive.writestr(f"{folder}/the rest", os.urandom(3_000_000))

    def loaded(size, **request):
        return load_items("inst-it-image", Request("sample", tmp_path, size=size, **{"shows_plain": False} | request))

    with pytest.raises(NeedsDownload, match=r"json from .*\(\d.*\), then .* images_vpt\.zip \(3\.0 MB in all\)$"):
        loaded(1, download=False)
    (item,) = loaded(1)
    assert item.images[0].read_bytes() == (loose / "images_vpt/a" / item.images[0].name).read_bytes()
    assert hub.sent < 500_000 and "images_raw.zip" not in hub.fetched

    hub.fetched.clear()
    assert loaded(1) == [item] and not hub.fetched
    with pytest.raises(NeedsDownload, match=r"part of images_raw\.zip from .* \(\d+ bytes\)"):
        loaded(1, download=False, shows_plain=True)
    assert loaded(1, shows_plain=True)[0].plain
    hub.sends_parts = False
    with pytest.raises(NeedsDownload, match=r"^images_vpt\.zip from .* \(3\.0 MB\)"):
        loaded(2, download=False)


@pytest.mark.parametrize("sends_parts", [True, False])
def test_video_frames_come_from_the_zip_even_if_a_part_is_cut_short(hub, tmp_path, sends_parts):
    hub.sends_parts, hub.cuts = sends_parts, int(sends_parts)
    table = "video_open_ended/test-00000-of-00001.parquet"
    row = {"question_id": "001-01", "question": "At <1>?", "answer": "[1] sits.", "video_path": "videos_vpt/001"}
    write_parquet(hub.root / table, [row])
    write_zip(hub.root / "videos_vpt.zip", ["videos_vpt/001/1.jpg"])
    write_zip(hub.root / "images_vpt.zip", ["images_vpt/001.jpg"])
    (item,) = load_items("inst-it-video-oe", Request("evaluate", tmp_path))
    assert (item.video / "1.jpg").read_bytes() == png(0)
    assert hub.fetched == {table, "videos_vpt.zip"}


def test_what_is_cached_serves_offline_though_a_plain_picture_was_never_fetched(hub, tmp_path, monkeypatch):
    write_inst_it_images(hub.root, 2)
    items = load_items("inst-it-image", Request("sample", tmp_path, shows_plain=False))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_items("inst-it-image", Request("sample", tmp_path)) == items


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
