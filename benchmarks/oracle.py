"""The plain way: one whole `forward` or `generate` per row, steered by hooks. The engine must agree with it.

It shares the engine's model and processor settings, and nothing else: it finds markers in the decoded text.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from csteer.items.markers import marker_spans
from csteer.models.engine import Engine
from csteer.models.query import Query
from csteer.models.steering import Steering
from csteer.pictures.view import View


class Oracle:
    def __init__(self, engine: Engine) -> None:
        self.model, self.chat, self.tokenizer = engine.model, engine.chat, engine.chat.tokenizer
        self.blocks, self.stops = engine.decoder.layers, engine.stops

    def inputs(self, view: View, query: Query, answer: Sequence[int] = ()) -> dict[str, Tensor]:
        inputs = {
            name: value for name, value in self.chat.inputs(view, query.text).items() if isinstance(value, Tensor)
        }
        added = torch.tensor([answer], dtype=torch.long)
        tails = {"input_ids": added, "attention_mask": added * 0 + 1, "mm_token_type_ids": added * 0}
        tails["token_type_ids"] = added * 0
        if "cross_attention_mask" in inputs:
            tails["cross_attention_mask"] = inputs["cross_attention_mask"][:, [-1] * len(answer)]
        for name in tails.keys() & inputs.keys():
            inputs[name] = torch.cat([inputs[name], tails[name]], dim=1)
        model = self.model
        return {
            name: v.to(model.device, model.dtype if v.is_floating_point() else v.dtype) for name, v in inputs.items()
        }

    def answer_tokens(self, answer: str) -> list[int]:
        """What the answer adds to the tokens of a prompt."""
        prompt = self.chat.template([], "?")
        before, after = self.tokenizer([prompt, prompt + self.chat.before_answer + answer])["input_ids"]
        return list(after[len(before) :])

    @torch.no_grad()
    def forward(
        self,
        view: View,
        query: Query,
        answer: Sequence[int] = (),
        steering: Steering | None = None,
        logits: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """From the prompt's last token on: every block's output [layers, tokens, hidden], and the logits."""
        inputs, states, kept = self.inputs(view, query, answer), [], len(answer) + 1
        tokens = inputs["input_ids"][0].tolist()
        with self._steered(steering, query, tokens, len(tokens) - len(answer)), ExitStack() as hooks:
            for block in self.blocks:
                hooks.enter_context(
                    block.register_forward_hook(lambda _, __, out: states.append(out[0, -kept:].clone()))
                )
            output = self.model(**inputs, logits_to_keep=kept if logits else 1, use_cache=False)
        return torch.stack(states).float(), output.logits[0].float()

    def capture(self, view: View, query: Query, answer: str, steering: Steering | None = None) -> Tensor:
        return self.forward(view, query, self.answer_tokens(answer), steering, logits=False)[0][:, -1].cpu()

    def score(self, view: View, query: Query, answers: Sequence[str], steering: Steering | None = None) -> Tensor:
        """Answers that differ only in their last token share a pass."""
        passes: dict[tuple[int, ...], Tensor] = {}
        scores = []
        for tokens in map(self.answer_tokens, answers):
            if (start := tuple(tokens[:-1])) not in passes:
                passes[start] = self.forward(view, query, start, steering)[1].log_softmax(-1)
            scores.append(passes[start][range(len(tokens)), tokens].mean())
        return torch.stack(scores).cpu()

    @torch.no_grad()
    def generate(self, view: View, query: Query, steps: int, steering: Steering | None = None, **how: Any) -> list[int]:
        inputs = self.inputs(view, query)
        tokens = inputs["input_ids"][0].tolist()
        length = len(tokens)

        def follow(ids: Tensor, scores: Tensor, **_: Any) -> Tensor:
            tokens[:] = ids[0].tolist()
            return torch.zeros(len(ids), dtype=torch.bool, device=ids.device)

        with self._steered(steering, query, tokens, length):
            self.model.generate(
                **inputs,
                max_new_tokens=steps,
                stopping_criteria=[follow],
                **{"do_sample": False, "eos_token_id": self.stops, **how},
            )
        return [token for token in tokens[length:] if token not in self.stops]

    @contextmanager
    def _steered(self, steering: Steering | None, query: Query, tokens: list[int], prompt: int) -> Iterator[None]:
        def add(edit: Any, _: Any, __: Any, output: Tensor) -> Tensor:
            assert steering
            first = len(tokens) - output.shape[1]  # while decoding, only the newest token passes
            output = output.clone()
            for position in self.positions(edit.site, query, tokens, prompt):
                if position >= first:
                    output[:, position - first] += (edit.strength * steering.tensors["vectors"][edit.layer]).to(output)
            return output

        with ExitStack() as hooks:
            for edit in steering.plan if steering else ():
                hooks.enter_context(self.blocks[edit.layer].register_forward_hook(partial(add, edit)))
            yield

    def positions(self, site: str, query: Query, tokens: list[int], prompt: int) -> Sequence[int]:
        if site == "last_prompt":
            return [prompt - 1]
        if site == "answer_all":
            return range(prompt, len(tokens))
        end = self.tokenizer.eos_token_id  # a token that is decoded alone may lose its space
        pieces = [
            piece.removeprefix(self.tokenizer.eos_token)
            for piece in self.tokenizer.batch_decode([[end, token] for token in tokens])
        ]
        text, starts = "".join(pieces), [0, *accumulate(map(len, pieces))]
        if site == "query_markers":
            at = text.rindex(query.text, 0, starts[prompt])
            spans = [(at + start, at + end) for start, end in query.markers]
        else:
            spans = marker_spans(text[starts[prompt] :], starts[prompt])
            if text.rfind("[") > max(text.rfind("]"), starts[prompt] - 1):  # a marker still being written
                spans.append((text.rfind("["), len(text)))
        return [i for i in range(len(tokens)) if any(starts[i] < end and start < starts[i + 1] for start, end in spans)]
