"""Picks the quickest way to run a checkpoint that agrees with the model's own forward pass."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.constants import HF_ASSETS_CACHE
from PIL import Image
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from csteer.errors import UserError
from csteer.files import code_digest, digest, write_atomically
from csteer.models.chat import Chat, refuse_thinking
from csteer.models.families.family import Family
from csteer.models.fast import Fast
from csteer.models.plain import Plain, continued
from csteer.models.query import Query
from csteer.models.rows import Backend, Row, on_device
from csteer.models.settings import ModelSettings
from csteer.pictures.view import View

PROOFS = Path(HF_ASSETS_CACHE, "csteer", "proofs")
QUESTION, ANSWER = "Is [1] darker than [2]?", "Yes, it is."
# The error allowed, as a share of the logits' spread. Rounding alone gives SmolVLM-256M 1e-6, and 0.04 in bfloat16.
FULL_PRECISION, HALF_PRECISION = 1e-3, 0.2
_BUDGET = 256


def why_not_fast(config: Any, family: Family, is_spread: bool) -> str | None:
    """What the config tells. A small input would not reach past a window, nor as far as a cap."""
    text = config.get_text_config()
    if is_spread:
        return "the model is spread over several devices"
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=config).layers):
        return "it has sliding-window or recurrent layers"
    if any(getattr(text, name, None) for name in ("attn_logit_softcapping", "final_logit_softcapping")):
        return "it caps its logits"
    return None if family.has_fast_engine else f"the fast one does not know models of type {config.model_type}"


def proven_backend(model: Any, chat: Chat, settings: ModelSettings) -> tuple[Backend, str]:
    """With words for which it is, and why. A pass is remembered, since it costs two looks."""
    is_spread = len(set(getattr(model, "hf_device_map", {}).values())) > 1
    why = why_not_fast(model.config, chat.family, is_spread)
    usual_attention = model.config.get_text_config()._attn_implementation
    ways: dict[str, Callable[[], Backend]] = {
        "fast": partial(Fast, model, chat),
        "plain": partial(Plain, model, chat, shares=True),
        "plain, with a look for every row": partial(Plain, model, chat, shares=False),
    }
    if why:
        del ways["fast"]
    versions = [code_digest(__name__), torch.__version__, transformers.__version__]
    memo = PROOFS / digest([*versions, settings.revision, str(model.dtype), model.device.type, why])
    with suppress(OSError, ValueError, KeyError):
        name, why = json.loads(memo.read_bytes())
        return ways[name](), _in_words(name, why)

    trial = _Trial(model, chat, settings.id)
    for name, make in ways.items():
        if not (fault := trial.fault_of(backend := make())):
            with suppress(OSError):
                if settings.revision and not trial.has_raised:
                    write_atomically(memo, json.dumps([name, why]).encode())
            return backend, _in_words(name, why)
        why = f"the fast one {fault}" if name == "fast" else f"on a shared cache it {fault}"
        if name == "fast":
            model.set_attn_implementation({"text_config": usual_attention})
    raise UserError(f"csteer cannot run {settings.id}: even its plain engine {fault}; set model.id to another model")


def _in_words(name: str, why: str | None) -> str:
    return f"{name}, because {why}" if why else name


class _Trial:
    """One small picture, question and answer, through one whole forward pass."""

    has_raised = False  # which may not happen again, so the outcome is not remembered

    @torch.no_grad()
    def __init__(self, model: Any, chat: Chat, name: str) -> None:
        self._model, self._chat, self._answer = model, chat, chat.answer(ANSWER)
        self._view = View((Image.radial_gradient("L").resize((168, 112)).convert("RGB"),), marked=False)
        whole = on_device(chat.inputs(self._view, QUESTION), model)
        start, before = chat.start(self._view)
        if whole["input_ids"][0].tolist() != [*start["input_ids"][0], *chat.prompt(before, Query(QUESTION)).tokens]:
            raise UserError(f"the chat format of {name} cannot be cut after the picture; set model.id to another model")
        shapes, heads, kept = set(), [], len(self._answer)
        watch_block = lambda _, __, output: shapes.add((output[0] if isinstance(output, tuple) else output).ndim)  # noqa: E731
        with (
            model.get_decoder().layers[0].register_forward_hook(watch_block),
            model.get_output_embeddings().register_forward_hook(lambda _, __, output: heads.append(output[0, -kept:])),
        ):
            logits = model(**continued(whole, [self._answer[:-1]]), use_cache=False).logits[0, -kept:].float()
        if shapes != {3}:
            raise UserError(f"{name} has several hidden states for a token, and a vector steers one; use another model")
        if not logits.isfinite().all():
            raise UserError(f"{name} overflows in {model.dtype}; set model.dtype to bfloat16 or float32")
        if (first := int(logits[0].argmax())) in chat.tokenizer.added_tokens_decoder:
            refuse_thinking(chat.tokenizer.decode(first), name)
        self._heads, self._spread = heads[0].float(), float(logits.std())
        self._score = float(logits.log_softmax(-1)[range(kept), self._answer].mean())

    @torch.no_grad()
    def fault_of(self, backend: Backend) -> str | None:
        try:
            error = self._error_of(backend)
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # whatever a model or a new transformers does, the next way may still work
            self.has_raised = True
            return f"failed on a trial ({type(failure).__name__}: {failure})"
        allowed = FULL_PRECISION if self._model.dtype == torch.float32 else HALF_PRECISION
        return None if error <= allowed else f"is {error:.1%} off the model's own forward pass"

    def _error_of(self, backend: Backend) -> float:
        """Scores the answer, and decodes it by dictation."""
        inputs, before = self._chat.start(self._view)
        row = Row(backend.look(on_device(inputs, self._model), before), Query(QUESTION))
        heads: list[Tensor] = []
        score = float(backend.score([row], [[self._answer]], _BUDGET, None)[0])

        def dictate(_: Any, __: Any, logits: Tensor) -> Tensor:
            token = self._answer[len(heads)]
            heads.append(logits.flatten(0, -2)[-1].float())
            return torch.zeros_like(logits).index_fill(-1, torch.tensor(token, device=logits.device), 1)

        with self._model.get_output_embeddings().register_forward_hook(dictate):
            backend.decode([row], len(self._answer), (), lambda *_: True, _BUDGET)
        # The median, because in half precision one token may go to another expert.
        by_token = (torch.stack(heads) - self._heads).std(-1) / self._heads.std(-1)
        return float(torch.tensor([by_token.median(), abs(score - self._score) / self._spread]).max())
