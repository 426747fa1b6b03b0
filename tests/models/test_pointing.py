"""Pointing: the token layouts against the models' own embeddings, and the engine against the plain way."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from csteer import Box, Mask, Point, UserError
from csteer.designs import POINTED
from csteer.models import tree
from csteer.models.branch import Cursor
from csteer.models.engine import Engine, Row
from csteer.models.pointing import NO_AIM, Aim
from csteer.models.settings import ModelSettings
from csteer.models.steering import Steering
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render_pictures
from csteer.plan import Edit, edits_at
from tests.conftest import FAMILIES
from tests.models.pointing_oracle import PointingOracle
from tests.models.test_engine import close, picture, query

PLAN = edits_at(["query_markers", "last_prompt", "answer_markers", "attention"], [1], 1.0)
REGIONS = [
    Box(2, 2, 40, 30),
    Point(70, 50),
    Mask([50, 5, 90, 5, 90, 30], label="12"),
    Box(5, 40, 30, 60, label="red box"),
]
QUESTIONS = ["Is [1] red?", "Is [12] between [1] and [red box]?", "Which number is the cat?"]


def steering(seed=0, plan=PLAN):
    random = torch.Generator().manual_seed(seed)
    tensors = {"vectors": torch.randn(4, 64, generator=random), "gains": torch.randn(4, 12, 4, generator=random)}
    return Steering(tensors, plan, POINTED.edits)


def shown(engine, pictures, regions, **how):
    return render_pictures(pictures, regions, MarkStyle(), engine.family.seen_size, **how)


def embedded(engine, view):
    """What the decoder is given for each token of the picture."""
    given = []
    with engine.decoder.register_forward_pre_hook(
        lambda _, __, kw: given.append(kw["inputs_embeds"]), with_kwargs=True
    ):
        prefix = engine.prefill(view)
    return prefix, given[-1][0]


@pytest.mark.parametrize("family", [*FAMILIES, "qwen2_5_vl"])
@pytest.mark.parametrize(
    ("count", "fps", "pixels"),
    [(2, None, 160_000), (1, None, 1_300_000), (3, 2.0, 160_000)],
    ids=["two pictures", "tiles", "video"],
)
def test_a_region_covers_the_tokens_that_change_when_it_is_painted(tiny_model, family, count, fps, pixels):
    engine = Engine.load(ModelSettings(str(tiny_model(family)), dtype="float32", max_pixels=pixels))
    pictures, box = [Image.new("RGB", (640, 320), "grey") for _ in range(count)], (400, 40, 560, 120)
    how = {"regions": [Box(*box, frame=count - 1)], "marked": True, "fps": fps}
    _, before = embedded(engine, shown(engine, pictures, **how))
    pictures[-1].paste("red", box)
    prefix, after = embedded(engine, shown(engine, pictures, **how))
    (cover,) = prefix.regions.layout.shares
    change = (after - before).norm(dim=1)[: len(cover)]
    assert cover.max() == 1 and change[cover > 0.6].min() > change[cover == 0].max()


def test_masks_and_points_cover_their_own_cells(tiny_engine):
    engine = tiny_engine()
    regions = [Mask([0, 0, 160, 0, 0, 160]), Point(150, 10), Box(0, 0, 30, 20)]
    covers = engine.prefill(shown(engine, [picture(size=(160, 160))], regions, marked=True)).regions.layout
    triangle, point, box = covers.shares[:, covers.is_visual].reshape(3, 8, 8)
    assert triangle[0, 0] == 1 and triangle[7, 7] == 0 and 0.4 < triangle[3, 4] < 0.6
    assert point.nonzero().tolist() == [[0, 7]] and box[0, :3].tolist() == [1, 0.5, 0] and not box[1:].any()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cursor_follows_any_label_however_it_is_cut_into_tokens(tiny_engine, family):
    tokenizer = tiny_engine(family).chat.tokenizer
    cursor = Cursor(["1", "12", "red box"])

    def last_aim(text):
        return [cursor.step(tokenizer.decode(token)) for token in tokenizer.encode(text, add_special_tokens=False)][-1]

    assert last_aim("[7] is [x") == NO_AIM
    assert last_aim("] or [1") == NO_AIM
    assert last_aim("2],[1] is").latest == 0
    assert last_aim(" [red box][12] is")[1:3] == (1, 2)
    assert last_aim(" or [12]") == Aim(own=1)
    assert last_aim(" and [1][red box], [red box] is") == Aim(latest=2, earlier=0)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fps", [None, 2.0], ids=["pictures", "video"])
def test_pointing_agrees_with_the_plain_way(tiny_engine, family, fps):
    engine, answers = tiny_engine(family), ["Red", "It is [2], by [1]."]
    view = shown(engine, [picture(1), picture(2)], [*REGIONS[:3], replace(REGIONS[0], label="a b", frame=1)], fps=fps)
    late = (Edit("last_prompt", 2, 1.0), Edit("attention", 1, 0.5))
    asked = [("Is [12] between [1] and [a b]?", steering()), ("Which is the cat?", steering(1, late))]
    prefix = engine.prefill(view)
    rows = [Row(prefix, query(text), how) for text, how in asked]
    scores = engine.score([*rows, *(replace(row, steering=None) for row in rows)], [answers] * 4)
    for row, score, plain in zip(rows, scores, scores[2:], strict=False):
        oracle = PointingOracle(engine, view, row.query, row.steering)
        close(score, torch.stack([oracle.score(answer) for answer in answers]))
        assert not torch.allclose(score, plain, atol=1e-3)


def test_decoding_points_at_the_markers_that_the_model_writes(tiny_engine, monkeypatch):
    monkeypatch.setattr(tree, "QUERIES", 5)  # as if the prompts were long
    engine = tiny_engine()
    view, script = shown(engine, [picture()], REGIONS[:3]), engine.chat.answer("It is [2], by [12] too")
    other = engine.prefill(shown(engine, [picture(3), picture(4)], REGIONS[:1]))
    for text in ("Which is the cat?", "Is [1] red?"):
        row, seen = Row(engine.prefill(view), query(text), steering()), []

        def dictate(_, __, logits, seen=seen):
            """A random model writes no marker, so it is made to; the pull is added to these logits afterwards."""
            logits[:, script[len(seen)]] += 1000
            seen.append(logits)

        with engine.model.get_output_embeddings().register_forward_hook(dictate):
            engine.decode([Row(other, query(text), steering(1)), Row(row.prefix, query(text)), row], len(script))
        ours = torch.stack([logits[1] for logits in seen]).clone()  # the longest prompts come last
        ours[range(len(script)), script] -= 1000
        close(ours, PointingOracle(engine, view, row.query, row.steering).logits(script[:-1]), 1e-3)


def test_zero_gains_change_nothing_and_every_slot_gets_a_gradient(tiny_engine):
    engine = tiny_engine()
    prefix = engine.prefill(shown(engine, [picture()], REGIONS))
    gains = (0.1 * steering().tensors["gains"]).requires_grad_()
    zeros, small = (
        Steering({"vectors": torch.zeros(4, 64), "gains": g}, PLAN, POINTED.edits) for g in (0 * gains, gains)
    )
    plain, zero, moved = (
        torch.stack(engine.score([Row(prefix, query(text), how) for text in QUESTIONS], [["[1]", "[2]"]] * 3))
        for how in (None, zeros, small)
    )
    close(zero, plain)
    moved[:, 0].sum().backward()
    assert gains.grad.abs().amax((0, 2)).min() > 0


def test_pointing_without_regions_is_refused(tiny_engine):
    engine = tiny_engine()
    prefix = engine.prefill(shown(engine, [picture()], [], marked=True))
    with pytest.raises(UserError, match="where the regions are"):
        engine.score([Row(prefix, query("Is [1] red?"), steering())], [["Yes"]])
