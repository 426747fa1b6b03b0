"""The model's looks at pictures, kept on disk up to a size."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from csteer.files import digest, read_checked, write_checked

MOST_BYTES = 4 << 30


@dataclass(frozen=True)
class KeptPrefixes:
    """Plain files with no index, so that damage to one costs one look. Several processes may share the folder."""

    folder: Path
    made_by: str  # stands for the libraries

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            os.utime(self._file(key))
        return read_checked(self._file(key))

    def set(self, key: str, value: bytes) -> None:
        write_checked(self._file(key), value)
        with suppress(FileNotFoundError):  # another process is making room already
            files = {file: file.stat() for file in self.folder.glob("*.prefix")}
            excess = sum(status.st_size for status in files.values()) - MOST_BYTES
            for file in sorted(files, key=lambda file: files[file].st_mtime_ns):
                if excess > 0:
                    file.unlink()
                    excess -= files[file].st_size

    def _file(self, key: str) -> Path:
        return self.folder / f"{digest([key, self.made_by])}.prefix"
