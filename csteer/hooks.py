"""Steers a transformers model that the user holds, under its ordinary `generate`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from csteer.errors import UserError
from csteer.items.item import Kind
from csteer.items.markers import marker_spans
from csteer.items.regions import Region
from csteer.models.checkpoint import folder_revision
from csteer.models.families import family_of
from csteer.models.steering import MarkerGate, Steering, tokens_in_spans
from csteer.pictures.media import PictureSource
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render_pictures
from csteer.plan import Edit, Site
from csteer.vectors import VectorSet


class Steerer:
    """Follows `generate` from call to call, and knows which of the tokens now passing each site covers."""

    def __init__(self, model: Any, tokenizer: Any, vector_set: VectorSet) -> None:
        self._tokenizer, self._vector_set = tokenizer, vector_set
        self._family = family_of(model.config.model_type, vector_set.model())
        self._gate = MarkerGate(tokenizer, model.get_input_embeddings().num_embeddings, torch.device("cpu"))
        self._tokens = torch.zeros(0, 0, dtype=torch.long)  # [rows, all tokens so far]
        self._sites: dict[Site, Tensor] = {}  # each [rows, all tokens so far]

    def mark(self, picture: PictureSource, regions: Sequence[Region]) -> Image:
        """The picture with its regions drawn as they were when the vectors were built."""
        style = MarkStyle(**self._vector_set.provenance.marks)
        return render_pictures([picture], regions, style, self._family.seen_size).pictures[0]

    def follow(self, _: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        if (tokens := arguments[0] if arguments else named.get("input_ids")) is None:
            raise UserError("markers cannot be found in `inputs_embeds`; pass `input_ids`")
        tokens = tokens.cpu()
        is_cached_step = tokens.shape[1] == 1 and len(tokens) == len(self._tokens)
        if is_cached_step or (named.get("use_cache") is False and torch.equal(tokens[:, :-1], self._tokens)):
            self._extend(tokens[:, -1])
        else:
            self._start(tokens)

    def add(self, steering: Steering, edit: Edit, _: Any, __: Any, output: Any) -> Any:
        hidden = output[0] if isinstance(output, tuple) else output
        covered = self._sites[edit.site][:, -hidden.shape[1] :, None].to(hidden.device)
        hidden = hidden + covered * steering.shift(edit).to(hidden)
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    def _start(self, tokens: Tensor) -> None:
        markers, last, nowhere = (torch.zeros_like(tokens, dtype=torch.bool) for _ in range(3))
        for row, ids in enumerate(tokens.tolist()):
            pieces = self._tokenizer.batch_decode([[token] for token in ids])
            offsets = list(pairwise([0, *accumulate(map(len, pieces))]))
            markers[row, tokens_in_spans(offsets, marker_spans("".join(pieces)))] = True
        self._steered_rows = last[:, -1] = markers.any(1)
        self._tokens, self._remaining = tokens, torch.zeros(len(tokens), dtype=torch.long)
        self._sites = {"query_markers": markers, "last_prompt": last, "answer_markers": nowhere, "answer_all": nowhere}

    def _extend(self, token: Tensor) -> None:
        inside, self._remaining = self._gate.step(token, self._remaining)
        covered = {"answer_markers": inside & self._steered_rows, "answer_all": self._steered_rows}
        self._tokens = torch.cat([self._tokens, token[:, None]], dim=1)
        for site, so_far in self._sites.items():
            self._sites[site] = torch.cat([so_far, covered.get(site, torch.zeros_like(inside))[:, None]], dim=1)


@contextmanager
def steering_hooks(model: Any, processor: Any, vector_set: VectorSet, kind: Kind) -> Iterator[Steerer]:
    _check_same_model(model, vector_set)
    if vector_set.needs_regions:
        raise UserError(f"{vector_set.source} points at regions, which `steer` cannot do; ask it through `load`")
    steering = Steering(torch.tensor(vector_set.vectors, device=model.device), vector_set.plan_for(kind))
    steerer, blocks = Steerer(model, processor.tokenizer, vector_set), model.get_decoder().layers
    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(steerer.follow, with_kwargs=True))
        for edit in steering.plan:
            hooks.enter_context(blocks[edit.layer].register_forward_hook(partial(steerer.add, steering, edit)))
        yield steerer


def _check_same_model(model: Any, vector_set: VectorSet) -> None:
    name = model.config.name_or_path
    if name and Path(name).is_dir():
        vector_set.model(id=name, revision=folder_revision(Path(name)))
    else:  # a loaded model does not say which commit it came from
        vector_set.model(id=name, **({"revision": None} if vector_set.model().is_local else {}))
