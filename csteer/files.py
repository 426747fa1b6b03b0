"""Hashes of values, files and code, atomic writing, and scratch files that show when they are damaged."""

import hashlib
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from csteer.errors import UserError

PACKAGE = Path(__file__).parent
DATA_SUFFIXES = (".txt", ".json", ".html", ".css", ".js")  # of the files that csteer's code reads from beside itself


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold, of dataclasses and of arrays."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_json).encode()).hexdigest()[:20]


def _as_json(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else hashlib.sha256(value.tobytes()).hexdigest()


def content_digest(path: Path) -> str:
    """A hash of a file's bytes, or of a folder's names and bytes."""
    if path.is_dir():
        return digest({child.name: content_digest(child) for child in path.iterdir() if not child.name.startswith(".")})
    status = path.stat()
    return _file_digest(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=65536)
def _file_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def source_files() -> list[Path]:
    """csteer's own. In a checkout, flows, tasks and registry are links, which `rglob` alone would not follow."""
    return [*PACKAGE.glob("*.py"), *(file for folder in PACKAGE.iterdir() for file in folder.rglob("*.py"))]


@cache
def code_digest(module: str) -> str:
    """A hash of one of csteer's modules, of those that it imports however indirectly, and of the data beside them.

    It reads the files and imports nothing. Key by it whatever that code makes and keeps.
    """
    sources: dict[Path, str] = {}
    waiting = [module]
    while waiting:
        if (file := _source_of(waiting.pop())) not in sources:
            sources[file] = file.read_text(encoding="utf-8")
            waiting += _imported(sources[file])
    beside = [file for folder in {file.parent for file in sources} for file in folder.iterdir()]
    sources |= {file: file.read_text(encoding="utf-8") for file in beside if file.suffix in DATA_SUFFIXES}
    return digest(sorted(sources.values()))


def _imported(source: str) -> list[str]:
    """Dotted names, of modules or of things in them. Parsing the source would take ten times as long."""
    names = re.findall(r"\n *import (csteer[\w.]*)", f"\n{source}")
    for module, members in re.findall(r"from (csteer[\w.]*) import (\([^)]*\)|.*)", source):
        names += [f"{module}.{member}" for member in re.findall(r"\w+", members)]
    return names


@cache
def _source_of(name: str) -> Path:
    """The module of that name or, failing that, the one that holds it."""
    path = PACKAGE.joinpath(*name.split(".")[1:])
    found = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return found[0] if found else _source_of(name.rpartition(".")[0])


def check_writable(path: Path) -> None:
    """Refuses a path that cannot hold a result. Call it before the work, for a path that the user named."""
    if not path.exists():
        return
    streams = [stream for stream in ("/dev/stdout", "/dev/stderr") if os.path.exists(stream)]
    if not path.is_file() or any(map(path.samefile, streams)):
        raise UserError(f"{path} is a folder, a device or a stream; name an ordinary file")
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise UserError(f"{path} is read-only; allow writing to it, or name another file")


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """The file is never there in part. It keeps its links, its mode and its owner."""
    check_writable(path)
    _replace(Path(os.path.realpath(path)), content, path.stat() if path.exists() else None)


def _replace(path: Path, content: bytes | Iterable[bytes], old: os.stat_result | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if old:
            partial.touch(0o600)
            with suppress(PermissionError):  # only root may give a file away
                os.chown(partial, -1, old.st_gid)
                os.chown(partial, old.st_uid, -1)
            partial.chmod(stat.S_IMODE(old.st_mode))
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        if old and old.st_nlink > 1:  # a rename would part it from its other names
            shutil.copyfile(partial, path)
        else:
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def copy_whole(source: Path, target: Path) -> None:
    """Copies a file or a folder. The target is never there in part."""
    target.parent.mkdir(parents=True, exist_ok=True)
    incoming, outgoing = (target.with_name(f".{name}.partial") for name in ("incoming", "outgoing"))
    for spare in (incoming, outgoing):
        shutil.rmtree(spare, ignore_errors=True)
        spare.mkdir()
    try:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, incoming / target.name)
        if target.is_dir():
            target.rename(outgoing / target.name)
        (incoming / target.name).replace(target)
    finally:
        for spare in (incoming, outgoing):
            shutil.rmtree(spare)


def write_checked(path: Path, content: bytes) -> None:
    _replace(path, _checksum(path, content) + content)


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` put there; None if that is missing or not whole."""
    try:
        with path.open("rb") as file:
            checksum, content = file.read(32), file.read()
    except FileNotFoundError:
        return None
    return content if checksum == _checksum(path, content) else None


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def kept_file(path: Path, make: Callable[[], bytes]) -> Path:
    """Makes the file unless it is there whole. Others read it as it is, so its hash lies beside it."""
    note = path.with_name(f".{path.name}.hash")
    if not path.exists() or read_checked(note) != content_digest(path).encode():
        _replace(path, make())
        write_checked(note, content_digest(path).encode())
    return path


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def read_jsonl(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]
