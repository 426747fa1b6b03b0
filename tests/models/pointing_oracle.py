"""Pointing and region tokens the plain way: whole uncached passes, with a mask for each head."""

import re
from contextlib import ExitStack
from functools import partial
from itertools import accumulate

import torch
from torch.nn.functional import pad

from benchmarks.oracle import Oracle
from csteer.models.layout import Layout
from csteer.models.query import Query


class PointingOracle:
    def __init__(self, engine, view, query, steering):
        self.plain, self.model, self.tokenizer = Oracle(engine), engine.model, engine.chat.tokenizer
        self.view, self.query, self.steering = view, query, steering
        self.prompt = self.plain.inputs(view, query)["input_ids"][0].tolist()
        layout, (edit,) = Layout(engine.chat, view, self.prompt), [e for e in steering.plan if e.site == "attention"]
        after = (0, len(self.prompt) - len(layout.is_visual))
        self.labels, self.shares = layout.labels, pad(layout.shares, after)
        self.picture = pad(torch.tensor(layout.is_visual).float(), after)
        self.gains = steering.tensors["gains"] * edit.strength
        self.gains[: edit.layer] = 0

    def score(self, answer):
        tokens = self.plain.answer_tokens(answer)
        return self.logits(tokens[:-1]).log_softmax(-1)[range(len(tokens)), tokens].mean()

    def logits(self, answer):
        """From the prompt's last token on."""
        pieces = self.tokenizer.batch_decode([[token] for token in [*self.prompt, *answer]])
        texts = list(accumulate(pieces))  # up to and with each token
        start = texts[len(self.prompt) - 1].rindex(self.query.text)
        aimed = torch.stack([self._aimed_at(text[start:], len(p)) for text, p in zip(texts, pieces, strict=True)])
        logits, weights = self._forward(answer, pad(aimed, (0, len(answer))))
        question = [at for at, text in enumerate(texts) if start < len(text) <= start + len(self.query.text)]
        for place, text in enumerate(texts[len(self.prompt) - 1 :]):
            if text.endswith("[") and not self._cited(text[start:]):
                logits[place] += self._pull(weights[:, :, question, : len(self.prompt)], logits.shape[1])
        return logits

    def _cited(self, text):
        return [label for label in re.findall(r"\[([^\[\]]+)\]", text) if label in self.labels]

    def _aimed_at(self, text, last_piece):
        """[slots, prompt tokens] for the last token of `text`."""
        cover = dict(zip(self.labels, self.shares, strict=True))
        picture = self.picture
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

        picture, values = pad(self.picture, (0, len(answer))), []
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
            vectors = self.steering.with_plan([edit for edit in self.steering.plan if edit.site != "attention"])
            return self.plain.forward(self.view, self.query, answer, vectors)[1], torch.stack(weights)

    def _pull(self, weights, vocabulary):
        """`weights` is [layers, heads, question tokens, prompt tokens]."""
        logs = torch.stack([((weights * cover).sum(-1) / cover.sum() + 1e-9).log() for cover in self.shares])
        naming = (logs.mean(0) * self.gains[:, -2, :, None]).sum((0, 1)).softmax(0)
        evidence = ((logs - logs.mean(0)) * self.gains[:, -1, :, None] * naming).sum((1, 2, 3))
        pull = torch.zeros(vocabulary)
        for label, amount in zip(self.labels, evidence - evidence.min(), strict=True):
            first = self.tokenizer.encode(label, add_special_tokens=False)[0]
            pull[first] = max(pull[first], amount)
        return pull


@torch.no_grad()
def logits_with_region_tokens(engine, view, query, answer, steering, regions):
    """From the prompt's last token on, in one whole pass over a prompt that has room for the tokens in its text."""
    model, tokenizer, (opening, closing) = engine.model, engine.chat.tokenizer, engine.family.picture_tags
    tensors, filler = steering.tensors, tokenizer.eos_token
    room = opening + filler * steering.config.region_side**2 + closing + filler
    spliced = re.sub(r"\[[^]]+\]", lambda found: found[0] + room, query.text)
    inputs = Oracle(engine).inputs(view, Query(spliced), answer)
    tokens = inputs["input_ids"][0].tolist()
    texts = list(accumulate(tokenizer.batch_decode([[token] for token in tokens])))
    start, last = texts[-1].index(spliced), len(tokens) - len(answer) - 1
    in_query = [at for at, text in enumerate(texts) if start < len(text) <= start + len(spliced)]
    inserted = [at for at in in_query if texts[at].endswith(filler)]
    cited, weights = re.findall(r"\[([^]]+)\]", query.text), []
    held = dict(zip(inserted, (label for label in cited for _ in range(len(steering.region_tokens))), strict=True))
    after_list = [at for at in in_query if at > inserted[-1] + 1] if query.start else []
    positions = {
        "query_all": [at for at in range(in_query[0], last) if at not in held],
        "region_tokens": inserted,
        "last_prompt": [last],
        "answer_all": list(range(last + 1, len(tokens))),
    }

    def embed(_, arguments, named):
        firsts = inserted[:: len(steering.region_tokens)]
        named["inputs_embeds"][0, inserted] = torch.cat(
            [steering.region_tokens.embeddings(regions, held[at]) for at in firsts]
        )

    def add(edit, _, __, hidden):
        shift = tensors.get(f"vectors.{edit.site}", tensors["vectors"])[edit.layer]
        if edit.site == "last_prompt" and len(cited) > 1 and not query.start:
            apart = regions.place(cited[-1]) - regions.place(cited[-2])
            shift = shift + torch.tanh(2 * apart) @ tensors["vectors.relation"][edit.layer]
        hidden[0, positions[edit.site]] += edit.strength * shift

    with ExitStack() as stack:
        stack.callback(model.set_attn_implementation, {"text_config": model.config.text_config._attn_implementation})
        model.set_attn_implementation({"text_config": "eager"})
        stack.enter_context(engine.decoder.register_forward_pre_hook(embed, with_kwargs=True))
        for block in engine.decoder.layers:
            stack.enter_context(block.self_attn.register_forward_hook(lambda _, __, out: weights.append(out[1][0])))
        for edit in (edit for edit in steering.plan if edit.site != "attention"):
            stack.enter_context(engine.decoder.layers[edit.layer].register_forward_hook(partial(add, edit)))
        logits = model(**inputs, use_cache=False, logits_to_keep=len(answer) + 1).logits[0]
    if after_list and texts[last + 1].endswith("["):
        say, evidence = tensors["gains"][:, steering.config.slots.index("find tokens")], {}
        for label in set(held.values()):
            on_it = torch.stack(weights)[:, :, after_list][..., [at for at in held if held[at] == label]].sum((2, 3))
            evidence[tokenizer.encode(label, add_special_tokens=False)[0]] = (say * on_it.log()).sum()
        for token, amount in evidence.items():
            logits[1, token] += amount - min(evidence.values())
    return logits
