"""A dataset on the Hugging Face hub, of which single files are fetched, also out of its zip archives."""

import glob
import io
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from csteer.files import digest

# Its bases are OSError and the error of the HTTP library, which differs between releases.
FAILURES: tuple[type[Exception], ...] = (*HfHubHTTPError.__bases__, zipfile.BadZipFile)
_READ_AHEAD = 1 << 18  # bytes; most pictures then take one request


class HubDataset:
    """A name is relative to the dataset's root. A folder's ends in `/`. `a/b.jpg` may lie in `a.zip`."""

    def __init__(self, repo: str) -> None:
        self.repo = repo

    def cached(self, names: Collection[str]) -> tuple[Path | None, dict[str, Path]]:
        """The snapshot's folder, and those of the names that are on this machine. It uses no network."""
        try:
            root = self._snapshot(names, local_files_only=True)
        except OSError:
            return None, {}
        places = {name: (root / name, _unpacked(root, name)) for name in names}
        return root, {name: path for name, paths in places.items() for path in paths if path.exists()}

    def cost(self, names: Collection[str]) -> dict[str, int]:
        """The bytes that `fetch` would download, by the hub's file."""
        sizes = {file: size for file, size in self._sizes.items() if _is_among(file, names)}
        for archive, wanted in self._packed(names).items():
            with self._opened(archive) as packed:
                members = _members(packed, wanted) if packed else {}
            if not packed:
                sizes[archive] = self._sizes[archive]
            elif members:
                sizes[f"part of {archive}"] = sum(file.compress_size for files in members.values() for file in files)
        return sizes

    def size_of(self, file: str) -> int | None:
        return self._sizes.get(file)

    def fetch(self, names: Collection[str]) -> None:
        root = self._snapshot(names)
        for archive, wanted in self._packed(names).items():
            with self._opened(archive) as packed:
                if not packed:
                    self._snapshot([archive])
                    continue
                for name, members in _members(packed, wanted).items():
                    _unpack(packed, members, _unpacked(root, name), is_folder=name.endswith("/"))

    def _snapshot(self, names: Collection[str], local_files_only: bool = False) -> Path:
        patterns = [glob.escape(name) for name in names]
        folder = huggingface_hub.snapshot_download(
            self.repo, repo_type="dataset", allow_patterns=patterns, local_files_only=local_files_only
        )
        return Path(str(folder))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        entries = huggingface_hub.HfApi().list_repo_tree(self.repo, repo_type="dataset", recursive=True)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def _packed(self, names: Collection[str]) -> dict[str, list[str]]:
        loose = {*self._sizes, *(f"{PurePosixPath(file).parent}/" for file in self._sizes)}
        by_archive = defaultdict(list)
        for name in names:
            if name not in loose and _archive_of(name) in self._sizes:
                by_archive[_archive_of(name)].append(name)
        return by_archive

    @contextmanager
    def _opened(self, archive: str) -> Iterator[zipfile.ZipFile | None]:
        """None where a mirror of the hub sends only whole files."""
        url = huggingface_hub.hf_hub_url(self.repo, archive, repo_type="dataset")
        remote = _RemoteFile(url, self._sizes[archive])
        if remote.part(0, 1) is None:
            yield None
            return
        with zipfile.ZipFile(io.BufferedReader(remote, _READ_AHEAD)) as packed:
            yield packed


def _archive_of(name: str) -> str:
    return f"{name.partition('/')[0]}.zip"


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def part(self, start: int, end: int) -> bytes | None:
        headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with http_stream_backoff("GET", self._url, headers=headers, follow_redirects=True, timeout=30) as response:
            hf_raise_for_status(response)
            return response.read() if response.status_code == 206 else None

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        content = self.part(self._position, end) if end > self._position else b""
        if content is None:
            raise OSError("the hub stopped sending parts of files")
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _is_among(file: str, names: Collection[str]) -> bool:
    return file in names or f"{PurePosixPath(file).parent}/" in names


def _members(packed: zipfile.ZipFile, names: Collection[str]) -> dict[str, list[zipfile.ZipInfo]]:
    wanted = set(names)
    members: dict[str, list[zipfile.ZipInfo]] = defaultdict(list)
    for member in packed.infolist():
        for name in wanted & {member.filename, f"{PurePosixPath(member.filename).parent}/"}:
            members[name] += [] if member.is_dir() else [member]
    return {name: files for name, files in members.items() if files}


def _unpacked(snapshot: Path, name: str) -> Path:
    """In the hub's cache, so that workspaces share it and it goes when the dataset is deleted there."""
    return snapshot.parent.parent / "unpacked" / snapshot.name / digest(name) / PurePosixPath(name).name


def _unpack(packed: zipfile.ZipFile, members: list[zipfile.ZipInfo], target: Path, is_folder: bool) -> None:
    """The target appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (folder := Path(scratch, "files")).mkdir()
        for member in members:
            (folder / PurePosixPath(member.filename).name).write_bytes(packed.read(member))
        if not target.exists():  # another build may have been quicker
            (folder if is_folder else folder / target.name).replace(target)
