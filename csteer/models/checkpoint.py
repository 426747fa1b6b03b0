"""What can be known of a model from its config alone, without importing torch."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from csteer.errors import UserError
from csteer.models.context import Context, context_of
from csteer.models.families import family_of
from csteer.models.families.family import Family
from csteer.models.folder import folder_revision, read_model_json
from csteer.models.settings import ModelSettings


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
        weights = ("model.safetensors", "model.safetensors.index.json")
        downloaded = any(
            isinstance(try_to_load_from_cache(settings.id, name, revision=revision), str) for name in weights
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
