"""A local model's revision: a hash of the files that loading it reads."""

from fnmatch import fnmatch
from itertools import chain, combinations, islice
from pathlib import Path

from csteer.files import content_digest, digest, read_json
from csteer.models.settings import LOCAL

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
    shards = set(read_json(index)["weight_map"].values()) if index.exists() else set()
    names = sorted(path.name for path in folder.iterdir() if path.suffix in _SUFFIXES)
    loaded = [name for name in names if name in shards or any(fnmatch(name, pattern) for pattern in _LOADED)]
    others = [name for name in names if name not in loaded]

    def revision(*extra: str) -> str:
        return LOCAL + digest({name: content_digest(folder / name) for name in [*loaded, *extra]})

    most_first = chain([()], *(combinations(others, size) for size in range(len(others), 0, -1)))
    if expected and any(revision(*extra) == expected for extra in islice(most_first, _MOST_TRIES)):
        return expected
    return revision()
