"""A dataset on the Hugging Face hub, of which single files are fetched, also out of its zip archives."""

import glob
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from csteer.datasets.published.source import members_of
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
            root = self._snapshot([], local_files_only=True)
        except OSError:
            return None, {}
        places = {name: (root / name, _unpacked(root, name)) for name in names}
        found = {name: path for name, paths in places.items() for path in paths if path.exists()}
        folders = [name for name in found if (root / name).is_dir()]
        try:
            self._snapshot(folders, local_files_only=True)
        except OSError:  # their download was cut short
            return root, {name: path for name, path in found.items() if name not in folders}
        return root, found

    def cost(self, names: Collection[str]) -> dict[str, int]:
        """The bytes that `fetch` would download, by the hub's file."""
        sizes = {file: size for file, size in self._sizes.items() if _is_among(file, names)}
        for archive, wanted in self._packed(names).items():
            with self._opened(archive) as packed:
                members = members_of(packed, wanted) if packed else {}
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
                for name, members in members_of(packed, wanted).items():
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
        with http_stream_backoff(
            "GET", url, headers=build_hf_headers() | {"Range": "bytes=0-0"}, follow_redirects=True
        ) as response:
            hf_raise_for_status(response)
        if response.status_code != 206:
            yield None
            return
        files = huggingface_hub.HfFileSystem(skip_instance_cache=True)
        with files.open(f"datasets/{self.repo}/{archive}", block_size=_READ_AHEAD) as remote:
            yield zipfile.ZipFile(remote)


def _archive_of(name: str) -> str:
    return f"{name.partition('/')[0]}.zip"


def _is_among(file: str, names: Collection[str]) -> bool:
    return file in names or f"{PurePosixPath(file).parent}/" in names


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
