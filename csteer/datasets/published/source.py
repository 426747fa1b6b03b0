"""A published dataset's files: in a folder or on the Hugging Face hub, loose or in `<top folder>.zip`."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from csteer.datasets.published.unpack import unzip
from csteer.datasets.request import NeedsDownload, Request
from csteer.errors import UserError


@dataclass(frozen=True)
class Source:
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
