"""Packed pictures become files named by their content, so that runs can share them safely."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image, UnidentifiedImageError

from csteer.errors import UserError
from csteer.files import digest, kept_file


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
            members = defaultdict(list)
            for member in packed.infolist():
                if not member.is_dir():
                    members[member.filename].append(member)
                    members[f"{PurePosixPath(member.filename).parent}/"].append(member)
            return {name: _unpack(packed, name, members[name], scratch) for name in names if name in members}
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is damaged ({error}); fetch it again") from error


def _unpack(packed: zipfile.ZipFile, name: str, members: list[zipfile.ZipInfo], scratch: Path) -> Path:
    folder = scratch / "unpacked" / digest(sorted((each.filename, each.CRC, each.file_size) for each in members))
    for member in members:
        kept_file(folder / PurePosixPath(member.filename).name, partial(packed.read, member))
    return folder if name.endswith("/") else folder / PurePosixPath(name).name
