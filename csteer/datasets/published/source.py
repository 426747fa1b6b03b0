"""A published dataset's files: in a folder or on the Hugging Face hub, loose or in `<top folder>.zip`."""

import glob
import hashlib
import io
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from string import ascii_uppercase
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff
from PIL import Image, UnidentifiedImageError
from rich.filesize import decimal

from csteer.datasets.request import NeedsDownload, Request
from csteer.errors import UserError
from csteer.files import digest, kept_file, read_json, read_jsonl
from csteer.items.item import grouped

# Its bases are OSError and the error of the HTTP library, which differs between releases.
_FAILURES: tuple[type[Exception], ...] = (*HfHubHTTPError.__bases__, zipfile.BadZipFile)
_READ_AHEAD = 1 << 18  # bytes; most pictures then take one request


def embedded_picture(cell: dict[str, Any], scratch: Path, where: str) -> Path:
    """The file for a picture that a parquet table holds."""
    content = cell["bytes"] or b""
    try:
        suffix = str(Image.open(io.BytesIO(content)).format).lower()
    except UnidentifiedImageError as error:
        raise UserError(f"{where}: the embedded picture is unreadable; fetch the dataset again") from error
    path = scratch / "unpacked" / f"{hashlib.sha256(content).hexdigest()[:20]}.{suffix}"
    return kept_file(path, lambda: content)


def unzip(archive: Path, names: Iterable[str], scratch: Path) -> dict[str, Path]:
    """Unpacks those of the names that the archive has. One that ends in `/` is a folder of files."""
    try:
        with zipfile.ZipFile(archive) as packed:
            return {name: _unpack(packed, name, files, scratch) for name, files in _members(packed, names).items()}
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is damaged ({error}); fetch it again") from error


def _members(packed: zipfile.ZipFile, names: Iterable[str]) -> dict[str, list[zipfile.ZipInfo]]:
    wanted, members = set(names), defaultdict(list)
    for member in packed.infolist():
        if not member.is_dir():
            for name in wanted & {member.filename, f"{PurePosixPath(member.filename).parent}/"}:
                members[name].append(member)
    return members


def _unpack(packed: zipfile.ZipFile, name: str, members: list[zipfile.ZipInfo], scratch: Path) -> Path:
    folder = scratch / "unpacked" / digest(sorted((each.filename, each.CRC, each.file_size) for each in members))
    for member in members:
        kept_file(folder / PurePosixPath(member.filename).name, partial(packed.read, member))
    return folder if name.endswith("/") else folder / PurePosixPath(name).name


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
        sizes = {file: size for file, size in self.sizes.items() if _is_among(file, names)}
        for archive, wanted in self._packed(names).items():
            with self._opened(archive) as packed:
                members = _members(packed, wanted) if packed else {}
            if not packed:
                sizes[archive] = self.sizes[archive]
            elif members:
                sizes[f"part of {archive}"] = sum(file.compress_size for files in members.values() for file in files)
        return sizes

    def fetch(self, names: Collection[str]) -> None:
        root = self._snapshot(names)
        for archive, wanted in self._packed(names).items():
            with self._opened(archive) as packed:
                if not packed:
                    self._snapshot([archive])
                    continue
                for name, members in _members(packed, wanted).items():
                    _unpack_to(packed, members, _unpacked(root, name), is_folder=name.endswith("/"))

    def _snapshot(self, names: Collection[str], local_files_only: bool = False) -> Path:
        patterns = [glob.escape(name) for name in names]
        folder = huggingface_hub.snapshot_download(
            self.repo, repo_type="dataset", allow_patterns=patterns, local_files_only=local_files_only
        )
        return Path(str(folder))

    @cached_property
    def sizes(self) -> dict[str, int]:
        entries = huggingface_hub.HfApi().list_repo_tree(self.repo, repo_type="dataset", recursive=True)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def _packed(self, names: Collection[str]) -> dict[str, list[str]]:
        loose = {*self.sizes, *(f"{PurePosixPath(file).parent}/" for file in self.sizes)}
        return grouped((name for name in names if name not in loose and _archive_of(name) in self.sizes), _archive_of)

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


def _unpack_to(packed: zipfile.ZipFile, members: list[zipfile.ZipInfo], target: Path, is_folder: bool) -> None:
    """The target appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (folder := Path(scratch, "files")).mkdir()
        for member in members:
            (folder / PurePosixPath(member.filename).name).write_bytes(packed.read(member))
        if not target.exists():  # another build may have been quicker
            (folder if is_folder else folder / target.name).replace(target)


@dataclass(frozen=True)
class PublishedFiles:
    repo: str
    request: Request

    def file(self, name: str, media: Collection[str] = ()) -> Path:
        """An annotation file. `media` names the folders that it will lead to, for a dry run to mention."""
        return self.files([name], media=media)[name]

    def files(
        self, needed: Collection[str], plain: Collection[str] = (), media: Collection[str] = ()
    ) -> dict[str, Path]:
        """Where each name is on this machine. Names are relative to the dataset's root; a folder's ends in `/`.

        `plain` names the pictures without marks, which may be absent, and are downloaded only if they are shown.
        """
        path, role = self.request.path, self.request.role
        if path is None:
            return self._from_hub(set(needed), set(plain) if self.request.shows_plain else set(), media)
        root, names = path.parent if path.is_file() else path, {*needed, *plain}
        found = {name: root / name for name in names if (root / name).exists()}
        found |= self._from_archives(root, names - set(found))
        if missing := set(needed) - set(found):
            raise UserError(
                f"{root} lacks {_some(missing)}; set {role}.path to an unpacked copy of the Hugging Face dataset "
                f"{self.repo}, or to null to download it"
            )
        return found

    def _from_archives(self, root: Path, names: set[str]) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for archive in sorted({root / _archive_of(name) for name in names if "/" in name}):
            if archive.is_file():
                found |= unzip(archive, sorted(names), self.request.scratch)
        return found

    def _from_hub(self, needed: set[str], plain: set[str], media: Collection[str]) -> dict[str, Path]:
        hub, names = HubDataset(self.repo), needed | plain

        def on_this_machine() -> dict[str, Path]:
            root, found = hub.cached(names)
            return found | (self._from_archives(root, names - set(found)) if root else {})

        found = on_this_machine() if names else {}
        if not (absent := names - set(found)):
            return found
        try:
            if self.request.download:
                hub.fetch(absent)
                found = on_this_machine()
            elif cost := hub.cost(absent):
                sizes = {f"{folder}.zip": hub.sizes.get(f"{folder}.zip") for folder in media}
                raise NeedsDownload(self._describe(cost, sizes))
        except _FAILURES as error:
            if needed <= set(found):
                return found
            if not self.request.download:
                raise NeedsDownload(f"{_some(absent)} from {self._name} (the hub did not give the size)") from error
            cause = str(error).partition("\n")[0]
            raise UserError(f"cannot download {self.repo} ({cause}); try again, or {self._by_hand}") from error
        if missing := needed - set(found):
            raise UserError(f"{_some(missing)} is not where csteer looks for it in {self.repo}; {self._by_hand}")
        return found

    def _describe(self, cost: dict[str, int], archives: dict[str, int | None]) -> str:
        now = f"{_some(cost)} from {self._name} ({decimal(sum(cost.values()))})"
        later = " and ".join(f"{archive} ({decimal(size)} in all)" for archive, size in archives.items() if size)
        return now + (
            f", then the drawn files out of {later}" if later else ", then the drawn files" if archives else ""
        )

    @property
    def _name(self) -> str:
        return f"the Hugging Face dataset {self.repo}"

    @property
    def _by_hand(self) -> str:
        return (
            f"run `hf download {self.repo} --repo-type dataset --local-dir DIR`, unpack its archives "
            f"and set {self.request.role}.path to DIR"
        )


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


Record = dict[str, Any]


def read_file(path: Path) -> Any:
    """What a JSON or JSON Lines file holds."""
    try:
        return read_jsonl(path) if path.suffix == ".jsonl" else read_json(path)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}); mend it or fetch it again") from error


def read_records(path: Path, fields: Iterable[str]) -> list[Record]:
    return checked(_read_parquet(path) if path.suffix == ".parquet" else read_file(path), fields, path)


def checked(records: Any, fields: Iterable[str], path: Path) -> list[Record]:
    """`records` as they are, if they are a list of objects that all have the `fields`."""
    needed = list(fields)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path} should hold records with {', '.join(needed)}; check that it is the right file")
    for index, record in enumerate(records):
        if absent := [field for field in needed if field not in record]:
            raise UserError(f"record {index} of {path} has no {', '.join(absent)}; check that it is the right file")
    return records


def letter_index(letter: Any, count: int, where: str) -> int:
    """The place of an answer key such as `B` or `(B)` among `count` choices."""
    letters = list(ascii_uppercase[:count])
    bare = str(letter).strip("() ")
    if bare not in letters:
        raise UserError(f"{where}: the answer {letter!r} is none of {', '.join(letters)}; use a file with choice keys")
    return letters.index(bare)


def choices_and_answer(texts: Sequence[str], letter: Any, where: str) -> tuple[tuple[str, ...], str]:
    # An Item names its answer by text, so a text that is offered twice becomes one choice.
    return tuple(dict.fromkeys(texts)), texts[letter_index(letter, len(texts), where)]


def _read_parquet(path: Path) -> list[Record]:
    import pyarrow  # slow to import, and most datasets never need it
    from pyarrow import parquet

    try:
        return parquet.read_table(path).to_pylist()
    except (OSError, pyarrow.ArrowInvalid) as error:
        raise UserError(f"cannot read {path} as parquet ({error}); fetch it again") from error
