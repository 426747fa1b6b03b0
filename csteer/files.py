"""Hashing, atomic writing, and scratch files that show when they are damaged."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any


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
    package = Path(__file__).parent
    return [*package.glob("*.py"), *(file for folder in package.iterdir() for file in folder.rglob("*.py"))]


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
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
    write_atomically(path, _checksum(path, content) + content)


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
        write_atomically(path, make())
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
