"""A published dataset's files: in a folder or on the Hugging Face hub, loose or in `<top folder>.zip`."""

import glob
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from csteer.datasets.published.unpack import unzip
from csteer.datasets.request import NeedsDownload, Request
from csteer.errors import UserError


@dataclass(frozen=True)
class Source:
    repo: str
    request: Request

    def file(self, name: str) -> Path:
        return self.files([name])[name]

    def files(self, needed: Collection[str], optional: Collection[str] = ()) -> dict[str, Path]:
        """Where each name is on this machine. Names are relative to the dataset's root; a folder's ends in `/`."""
        names = sorted({*needed, *optional})
        if not names:
            return {}
        path, role = self.request.path, self.request.role
        root = self._snapshot(names) if path is None else path.parent if path.is_file() else path
        found = {name: root / name for name in names if (root / name).exists()}
        for archive in _archives(name for name in names if name not in found):
            if (root / archive).is_file():
                found |= unzip(root / archive, [name for name in names if name not in found], self.request.scratch)
        missing = sorted(set(needed) - set(found))
        if not missing:
            return found
        if path is not None:
            raise UserError(
                f"{root} lacks {_some(missing)}; set {role}.path to an unpacked copy of the Hugging Face dataset "
                f"{self.repo}, or to null to download it"
            )
        if not self.request.download:
            raise self._needs_download(missing)
        raise UserError(f"{_some(missing)} is not where csteer looks for it in {self.repo}; {self._by_hand}")

    def _snapshot(self, names: list[str]) -> Path:
        import huggingface_hub  # slow to import, and local data never needs it

        patterns = [glob.escape(name) for name in [*names, *_archives(names)]]
        try:
            folder = huggingface_hub.snapshot_download(
                self.repo, repo_type="dataset", allow_patterns=patterns, local_files_only=not self.request.download
            )
        except OSError as error:
            if not self.request.download:
                raise self._needs_download(names) from error
            cause = str(error).partition("\n")[0]
            raise UserError(f"cannot download {self.repo} ({cause}); try again, or {self._by_hand}") from error
        return Path(str(folder))

    def _needs_download(self, names: list[str]) -> NeedsDownload:
        return NeedsDownload(f"{_some(names)} from the Hugging Face dataset {self.repo}")

    @property
    def _by_hand(self) -> str:
        return (
            f"run `hf download {self.repo} --repo-type dataset --local-dir DIR`, unpack its archives "
            f"and set {self.request.role}.path to DIR"
        )


def _archives(names: Iterable[str]) -> list[str]:
    return sorted({f"{name.partition('/')[0]}.zip" for name in names if "/" in name})


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
