"""Text templates with `$name` slots. A workspace's `prompts/NAME.txt` replaces the packaged one."""

from collections.abc import Mapping
from pathlib import Path
from string import Template

from csteer.errors import UserError

PACKAGED = Path(__file__).parent
Prompts = Mapping[str, str]


def prompt_files(overrides: Path | None = None) -> dict[str, Path]:
    """The file in effect for each prompt."""
    files = {path.stem: path for path in sorted(PACKAGED.glob("*.txt"))}
    for path in sorted(overrides.glob("*.txt")) if overrides else ():
        if path.stem not in files:
            raise UserError(f"{path} replaces no prompt; name it after one of: {', '.join(files)}")
        files[path.stem] = path
    return files


def load_prompts(overrides: Path | None = None) -> dict[str, str]:
    prompts = {}
    for name, path in prompt_files(overrides).items():
        try:
            prompts[name] = path.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError as error:
            raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
        if missing := _slots((PACKAGED / path.name).read_text(encoding="utf-8")) - _slots(prompts[name]):
            raise UserError(f"{path} lacks the slot ${min(missing)}; put it where that text belongs")
    return prompts


def fill(template: str, **slots: str) -> str:
    return Template(template).safe_substitute(slots)


def _slots(template: str) -> set[str]:
    return set(Template(template).get_identifiers())
