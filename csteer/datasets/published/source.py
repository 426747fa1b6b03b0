"""A published dataset's files: in a folder or on the Hugging Face hub, loose or in `<top folder>.zip`."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from string import ascii_uppercase
from typing import Any

from PIL import Image, UnidentifiedImageError
from rich.filesize import decimal

from csteer.datasets.request import NeedsDownload, Request
from csteer.errors import UserError
from csteer.files import digest, kept_file, read_json, read_jsonl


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
            return {name: _unpack(packed, name, files, scratch) for name, files in members_of(packed, names).items()}
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is damaged ({error}); fetch it again") from error


def members_of(packed: zipfile.ZipFile, names: Iterable[str]) -> dict[str, list[zipfile.ZipInfo]]:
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
        for archive in sorted({root / f"{name.partition('/')[0]}.zip" for name in names if "/" in name}):
            if archive.is_file():
                found |= unzip(archive, sorted(names), self.request.scratch)
        return found

    def _from_hub(self, needed: set[str], plain: set[str], media: Collection[str]) -> dict[str, Path]:
        from csteer.datasets.published.hub import FAILURES, HubDataset  # slow to import, and local data never needs it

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
                sizes = {f"{folder}.zip": hub.size_of(f"{folder}.zip") for folder in media}
                raise NeedsDownload(self._describe(cost, sizes))
        except FAILURES as error:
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
