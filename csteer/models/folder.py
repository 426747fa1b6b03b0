"""A local model's revision: a hash of the files that loading it reads."""

from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_ASSETS_CACHE

from csteer.errors import UserError
from csteer.files import content_digest, digest, read_checked, read_json, write_checked
from csteer.models.settings import LOCAL

HASHES = Path(HF_ASSETS_CACHE, "csteer", "hashes")
FETCH_AGAIN = "fetch the model again or, in a git clone, run `git lfs pull`"
_SUFFIXES = (".json", ".jinja", ".safetensors", ".txt")
_LOADED = (
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    "chat_template.*",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "model.safetensors*",
    "adapter_config.json",
    "adapter_model.safetensors",
)
_MOST_TRIES = 4096


def folder_revision(folder: Path, expected: str | None = None) -> str:
    """Release 0.1.0 also hashed whatever else lay there, so `expected` is returned if some of that explains it."""
    index = folder / "model.safetensors.index.json"
    shards = set(read_model_json(index).get("weight_map", {}).values()) if index.exists() else set()
    names = sorted(path.name for path in folder.iterdir() if path.suffix in _SUFFIXES)
    loaded = [name for name in names if name in shards or any(fnmatch(name, pattern) for pattern in _LOADED)]
    others = [name for name in names if name not in loaded]

    hash_of = cache(lambda name: _file_hash(folder / name))

    def revision(*extra: str) -> str:
        return LOCAL + digest({name: hash_of(name) for name in [*loaded, *extra]})

    most_first = chain([()], *(combinations(others, size) for size in range(len(others), 0, -1)))
    if expected and any(revision(*extra) == expected for extra in islice(most_first, _MOST_TRIES)):
        return expected
    return revision()


def read_model_json(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is cut short or damaged ({error}); {FETCH_AGAIN}") from error


def _file_hash(path: Path) -> str:
    """Weights take long to read, so their hash is remembered until the file changes."""
    if path.suffix != ".safetensors":
        return content_digest(path)
    status = path.stat()
    memo = HASHES / digest([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    with suppress(OSError):
        if known := read_checked(memo):
            return known.decode()
    found = content_digest(path)
    with suppress(OSError):
        write_checked(memo, found.encode())
    return found
