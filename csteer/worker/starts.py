"""Where each tensor of a fit starts, and how far it moves in a step of one learning rate."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from csteer.designs import Fit
from csteer.items.item import Item
from csteer.models.engine import Engine
from csteer.models.region_tokens import standardised
from csteer.worker.asker import Asker
from csteer.worker.fitting import said

GAIN_UNITS = {"bias": 12.0, "blend": 1.5}
# Shared among all heads, whose says add up. With larger steps the choice of token locks onto the first that helps at
# all, such as the question mark, and no gradient is left to move it to the name.
FIND_UNITS = {"find token": 20.0, "find region": 270.0, "find tokens": 405.0}
RIDGE = 0.8
WORD_GAIN = 1.5  # a regression shrinks its predictions towards the mean word


def starts_and_units(
    asker: Asker, fit: Fit, items: Sequence[Item], features: np.ndarray, names: Sequence[str]
) -> dict[str, dict[str, Tensor]]:
    """All start at zero but the map to a region's word. `items` are any few, to measure the hidden states on."""
    engine = asker.engine
    states = engine.capture(asker.rows(items), [said(asker, item) for item in items])
    _, layers, hidden = states.shape
    state_size = states.square().mean(dim=(0, 2)).sqrt()[:, None].expand(layers, hidden)  # it grows with depth
    units, starts = {"vectors.relation": state_size[:, None].expand(layers, 4, hidden)}, {}
    if fit.edits.slots:
        heads = engine.model.config.get_text_config().num_attention_heads
        by_slot = [
            FIND_UNITS[slot] / (layers * heads) if slot in FIND_UNITS else GAIN_UNITS[slot.split()[0]]
            for slot in fit.edits.slots
        ]
        units["gains"] = torch.tensor(by_slot)[:, None].expand(layers, -1, heads)
    if fit.edits.region_side:
        starts = _word_map(engine, torch.tensor(features), names)
        word_size = engine.decoder.embed_tokens.weight.float().square().mean().sqrt().cpu()
        units["region.word"] = word_size.expand_as(starts["region.word"])
        regions = engine.prefill(asker.view(items[0], fit.edits)).regions
        assert regions
        token_size = regions.tokens(regions.layout.labels[0], fit.edits)[0].float().square().mean().sqrt().cpu()
        units["region.correction"] = token_size.expand_as(starts["region.word"])
        units["region.place"] = word_size.expand(4, hidden)
    units = {name: step * units.get(name, state_size) for name, step in fit.step_sizes.items()}
    return {"starts": {name: torch.zeros_like(unit) for name, unit in units.items()} | starts, "units": units}


def _word_map(engine: Engine, features: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """A ridge regression from a region's features to the embedding of its class's name, or else of "object"."""
    mean, spread = features.mean(0), features.std(0, correction=0)
    statistics = {"region.mean": mean, "region.scale": 1 / (spread + 1e-3 * spread.mean() + 1e-6)}
    named = [place for place, name in enumerate(names) if name] or list(range(len(names)))
    counts = Counter(names[place] for place in named)
    table = engine.decoder.embed_tokens.weight
    word_of = {name: table[list(engine.chat.encode(f" {name or 'object'}"))].float().mean(0).cpu() for name in counts}
    given, words = standardised(features[named], statistics), torch.stack([word_of[names[place]] for place in named])
    # Rare classes count for more.
    weights = torch.tensor([counts[names[place]] ** -0.75 for place in named])[:, None]
    weights /= weights.mean()
    given_mean, word_mean = (weights * given).mean(0), (weights * words).mean(0)
    centred = given - given_mean
    gram = centred.T @ (weights * centred) + RIDGE * torch.eye(len(mean))
    slopes = WORD_GAIN * torch.linalg.solve(gram, centred.T @ (weights * (words - word_mean)))
    word_map = torch.cat([slopes, (word_mean - given_mean @ slopes)[None]])
    return statistics | {"region.word": word_map}
