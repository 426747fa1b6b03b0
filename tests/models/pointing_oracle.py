"""Pointing the plain way: whole uncached passes of the model's own eager attention, with a mask for each head."""

import re
from contextlib import ExitStack
from functools import partial
from itertools import accumulate

import torch

from benchmarks.oracle import Oracle


class PointingOracle:
    def __init__(self, engine, view, query, steering):
        self.plain, self.model, self.tokenizer = Oracle(engine), engine.model, engine.chat.tokenizer
        self.view, self.query, self.steering = view, query, steering
        self.prompt = self.plain.inputs(view, query)["input_ids"][0].tolist()
        self.covers = engine.chat.covers(view, self.prompt)
        self.gains = steering.gains * steering.pointing.strength
        self.gains[: steering.pointing.layer] = 0

    def score(self, answer):
        tokens = self.plain.answer_tokens(answer)
        return self.logits(tokens[:-1]).log_softmax(-1)[range(len(tokens)), tokens].mean()

    def logits(self, answer):
        """From the prompt's last token on."""
        pieces = self.tokenizer.batch_decode([[token] for token in [*self.prompt, *answer]])
        texts = list(accumulate(pieces))  # up to and with each token
        start = texts[len(self.prompt) - 1].rindex(self.query.text)
        aimed = torch.stack([self._aimed_at(text[start:], len(p)) for text, p in zip(texts, pieces, strict=True)])
        logits, weights = self._forward(answer, torch.nn.functional.pad(aimed, (0, len(answer))))
        question = [at for at, text in enumerate(texts) if start < len(text) <= start + len(self.query.text)]
        for place, text in enumerate(texts[len(self.prompt) - 1 :]):
            if text.endswith("[") and not self._cited(text[start:]):
                logits[place] += self._pull(weights[:, :, question, : len(self.prompt)], logits.shape[1])
        return logits

    def _cited(self, text):
        return [label for label in re.findall(r"\[([^\[\]]+)\]", text) if label in self.covers.labels]

    def _aimed_at(self, text, last_piece):
        """[slots, prompt tokens] for the last token of `text`."""
        cover = dict(zip(self.covers.labels, self.covers.shares, strict=True))
        picture = torch.tensor(self.covers.is_visual).float()
        cited, nothing = self._cited(text), 0 * picture
        if len(cited) > len(self._cited(text[:-last_piece])):
            return torch.stack([cover[cited[-1]], nothing, nothing, nothing, picture])
        begun = text.rpartition("[")[2]
        if "[" in text and [label for label in cover if label.startswith(begun)] == [begun]:
            return torch.stack([cover[begun], nothing, nothing, nothing, picture])
        if not cited:
            return torch.stack([nothing] * 5)
        earlier = [nothing, *(cover[label] for label in cited if label != cited[-1])][-1]
        others = sum((cover[label] for label in cover if label != cited[-1]), nothing).clamp(max=1)
        return torch.stack([nothing, cover[cited[-1]], earlier, others, picture])

    def _forward(self, answer, aimed):
        causal, weights = torch.full((len(aimed), len(aimed)), -torch.inf).triu(1), []

        def masked(layer, _, arguments, named):
            bias = torch.einsum("sh,qsk->hqk", self.gains[layer, :5], aimed)
            return arguments, named | {"attention_mask": (causal + bias)[None]}

        picture, values = torch.nn.functional.pad(torch.tensor(self.covers.is_visual).float(), (0, len(answer))), []
        means = aimed / aimed.sum(-1, keepdim=True).clamp(min=1e-9)
        means[:, :4] -= aimed[:, :4].any(-1, keepdim=True) * picture / picture.sum()

        def blended(layer, _, arguments):
            heads = self.gains.shape[-1]
            value = values[layer].unflatten(1, (-1, arguments[0].shape[-1] // heads))
            value = value.repeat_interleave(heads // value.shape[1], dim=1)
            return arguments[0] + torch.einsum("sh,qsk,khd->qhd", self.gains[layer, 5:10], means, value).flatten(1)

        with ExitStack() as stack:
            before = self.model.config.text_config._attn_implementation
            stack.callback(self.model.set_attn_implementation, {"text_config": before})
            self.model.set_attn_implementation({"text_config": "eager"})
            for layer, block in enumerate(self.plain.blocks):
                stack.enter_context(block.self_attn.register_forward_pre_hook(partial(masked, layer), with_kwargs=True))
                stack.enter_context(block.self_attn.register_forward_hook(lambda _, __, out: weights.append(out[1][0])))
                stack.enter_context(block.self_attn.v_proj.register_forward_hook(lambda _, __, v: values.append(v[0])))
                stack.enter_context(block.self_attn.o_proj.register_forward_pre_hook(partial(blended, layer)))
            vectors = type(self.steering)(self.steering.vectors, self.steering.additions)
            return self.plain.forward(self.view, self.query, answer, vectors)[1], torch.stack(weights)

    def _pull(self, weights, vocabulary):
        """`weights` is [layers, heads, question tokens, prompt tokens]."""
        logs = torch.stack([((weights * cover).sum(-1) / cover.sum() + 1e-9).log() for cover in self.covers.shares])
        naming = (logs.mean(0) * self.gains[:, -2, :, None]).sum((0, 1)).softmax(0)
        evidence = ((logs - logs.mean(0)) * self.gains[:, -1, :, None] * naming).sum((1, 2, 3))
        pull = torch.zeros(vocabulary)
        for label, amount in zip(self.covers.labels, evidence - evidence.min(), strict=True):
            first = self.tokenizer.encode(label, add_special_tokens=False)[0]
            pull[first] = max(pull[first], amount)
        return pull
