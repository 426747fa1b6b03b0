"""What can be known of a model from its config alone, without importing torch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.constants import HF_ASSETS_CACHE
from tokenizers import Tokenizer

from csteer.errors import UserError
from csteer.files import content_digest, digest, read_checked, read_json, write_checked
from csteer.models.families import family_of
from csteer.models.families.family import Family
from csteer.models.settings import LOCAL, ModelSettings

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
WEIGHT_FILES = "model.safetensors", "model.safetensors.index.json"


def folder_revision(folder: Path, expected: str | None = None) -> str:
    """A hash of the files that are loaded. A stored one, `expected`, may also hold what else lay there then."""
    index = folder / "model.safetensors.index.json"
    shards = set(read_model_json(index).get("weight_map", {}).values()) if index.exists() else set()
    names = sorted(path.name for path in folder.iterdir() if path.suffix in _SUFFIXES)
    loaded = [name for name in names if name in shards or any(fnmatch(name, pattern) for pattern in _LOADED)]
    oldest_first = sorted(set(names) - set(loaded), key=lambda name: (folder / name).stat().st_mtime_ns)
    hash_of = cache(lambda name: _file_hash(folder / name))

    def revision(*extra: str) -> str:
        return LOCAL + digest({name: hash_of(name) for name in [*loaded, *extra]})

    if expected and any(revision(*oldest_first[:count]) == expected for count in range(len(oldest_first) + 1)):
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


UNSTATED_CONTEXT = 131_072  # of a model whose config gives none
MAX_TEXT_TOKENS = 16_384  # of a question and its choices, however long the context: attention's cost is their square


@dataclass(frozen=True)
class Context:
    tokens: int
    tokens_a_picture: int  # at least
    find_tokenizer: Callable[[], Path | None]

    def check(self, question: str, choices: Sequence[str] = (), pictures: int = 1, answer_tokens: int = 0) -> None:
        """Counts no more than is certain. The engine counts exactly, before it runs the model."""
        text, visual = "\n".join([question, *choices]), pictures * self.tokens_a_picture
        room = min(self.tokens - visual - answer_tokens, MAX_TEXT_TOKENS)
        if len(text.encode()) > room:  # no token is less than a byte, so short texts need no tokenizer
            count = len(self._tokenizer.encode(text, add_special_tokens=False)) if self._tokenizer else 0
            check_tokens(self.tokens, visual, count, answer_tokens)

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if not (file := self.find_tokenizer()):
            return None
        tokenizer = Tokenizer.from_file(str(file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


def context_of(text_config: Any) -> int:
    return getattr(text_config, "max_position_embeddings", None) or UNSTATED_CONTEXT


def check_tokens(context: int, visual: int, text: int = 0, answer: int = 0) -> None:
    if visual + text + answer > context:
        count, fix = max(
            (visual, "for the pictures; show or cite fewer, or lower model.frames or model.max_pixels"),
            (text, "for the question and its choices; shorten them"),
            (answer, "for the answer; lower max_tokens"),
        )
        raise UserError(
            f"this needs at least {visual + text + answer:,} tokens and the model's context holds {context:,}: "
            f"{count:,} are {fix}"
        )
    if text > MAX_TEXT_TOKENS:
        raise UserError(
            f"{text:,} tokens in the question and its choices is over the limit of {MAX_TEXT_TOKENS:,}; shorten them"
        )


@dataclass(frozen=True)
class Checkpoint:
    settings: ModelSettings  # with the revision and the choice style filled in
    family: Family
    layers: int
    downloaded: bool
    context: Context


def inspect_checkpoint(settings: ModelSettings) -> Checkpoint:
    folder = Path(settings.id).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} has no config.json; set model.id to a folder written by save_pretrained")
        settings = replace(settings, id=str(folder))
        config_file, revision, downloaded = folder / "config.json", folder_revision(folder, settings.revision), True
        if settings.revision not in (None, revision):
            raise UserError(
                f"{folder} holds another model ({revision}) than the one asked for ({settings.revision}); "
                "restore its files, or build new vectors with model.revision null"
            )
    else:
        config_file = _hub_config(settings)
        revision = config_file.parent.name
        downloaded = any(
            isinstance(try_to_load_from_cache(settings.id, name, revision=revision), str) for name in WEIGHT_FILES
        )
    config = read_model_json(config_file)
    family = family_of(config.get("model_type", ""), settings)
    settings = replace(settings, revision=revision, choices=settings.choices or family.choices)
    layers, tokens = _depth_and_context(config, settings)
    context = Context(tokens, family.least_tokens, partial(_tokenizer_file, settings))
    return Checkpoint(settings, family, layers, downloaded, context)


def _depth_and_context(config: dict[str, Any], settings: ModelSettings) -> tuple[int, int]:
    text = config.get("text_config") or {}
    if "num_hidden_layers" in text and "max_position_embeddings" in text:
        return text["num_hidden_layers"], text["max_position_embeddings"]
    from csteer.models.loading import load_config  # slow, but only transformers knows what a file leaves out

    filled = load_config(settings).get_text_config()
    return filled.num_hidden_layers, context_of(filled)


def _tokenizer_file(settings: ModelSettings) -> Path | None:
    if settings.is_local:
        return next(Path(settings.id).glob("tokenizer.json"), None)
    try:
        return Path(hf_hub_download(settings.id, "tokenizer.json", revision=settings.revision))
    except OSError:  # the engine's own count still refuses
        return None


def _hub_config(settings: ModelSettings) -> Path:
    if settings.is_local or settings.id.startswith((".", "/", "~")):
        raise UserError(
            f"the model folder {settings.id} does not exist; "
            "say where it is with model.id, `ask --model` or CSTEER_MODEL"
        )
    try:
        return Path(hf_hub_download(settings.id, "config.json", revision=settings.revision))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{settings.id} is no local folder and could not be had from the hub ({type(error).__name__}); "
            "check model.id, model.revision, your connection and, for a gated model, HF_TOKEN"
        ) from error
