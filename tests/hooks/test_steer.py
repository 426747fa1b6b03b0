"""`steer()` on the user's own model gives the answers of `load()`, or refuses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache, GenerationConfig

from csteer import Box, UserError
from csteer.hooks.calls import steering_hooks
from csteer.registry import load, steer
from csteer.registry.versions import open_vectors
from csteer.steered import Question
from tests.conftest import FAMILIES
from tests.made_up_versions import CITING, NOT_CITING, REGIONS, make_version, picture

GREEDY = {"max_new_tokens": 5, "do_sample": False}


class Held:
    """A user's own model, and the same one as `load` gives it."""

    def __init__(self, folder, version):
        self.model, self.processor = (
            AutoModelForImageTextToText.from_pretrained(folder),
            AutoProcessor.from_pretrained(folder),
        )
        self.version, self.loaded = version, load(version)

    def steer(self, kind="open"):
        return steer(self.model, self.processor, self.version, kind)

    def own_inputs(self, questions, pictures, **options):
        prompts = [
            self.processor.apply_chat_template(
                [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}],
                add_generation_prompt=True,
            )
            for question in questions
        ]
        return self.processor(text=prompts, images=[[one] for one in pictures], return_tensors="pt", **options)

    def generate(self, inputs, **options):
        tokens = self.model.generate(**inputs, **GREEDY | options)[:, inputs["input_ids"].shape[1] :]
        return [text.strip() for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]

    def expected(self, question=CITING, shown=None, **options):
        return self.loaded.ask(shown or picture(), question, **{"regions": REGIONS, "max_tokens": 5} | options)


@pytest.fixture(scope="module")
def holding(tiny_model, tmp_path_factory):
    @cache
    def hold(family="smolvlm", pointed=False):
        return Held(tiny_model(family), make_version(tmp_path_factory.mktemp("version"), tiny_model(family), pointed))

    return hold


@pytest.fixture
def held(holding):
    return holding()


@pytest.mark.parametrize("pointed", [True, "pooled"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_of_prepared_inputs_gives_the_answers_of_load(holding, family, pointed):
    held = holding(family, pointed)
    questions = [
        Question(picture(), CITING, regions=REGIONS, max_tokens=5),
        Question(picture(1, (230, 400)), "Is <image> in [2]?", regions=REGIONS, max_tokens=5),
        Question([picture(2), picture(3)], NOT_CITING, regions=REGIONS, max_tokens=5),
        Question(picture(4), "What is it?", max_tokens=5),
    ]
    with held.steer() as steering:
        answers = held.generate(steering.batch(questions))
        assert answers == held.loaded.ask_batch(questions) and len(set(answers)) == 4
        assert steering.steered == [True, True, pointed is True, False]
        shares = steering.choose(picture(), "Which is nearer?", ["[1]", "[2]"], REGIONS)
    assert shares == pytest.approx(held.expected("Which is nearer?", choices=["[1]", "[2]"]).probabilities, abs=1e-4)
    assert held.expected() != held.expected(steer=False)


def test_a_picture_has_the_same_tiles_with_and_without_its_marks(tiny_model, tmp_path):
    held = Held(tiny_model("internvl"), make_version(tmp_path, tiny_model("internvl"), "pooled", max_pixels=None))
    with held.steer() as steering:
        answers = held.generate(steering.inputs(square := picture(0, (250, 250)), CITING, regions=REGIONS))
    assert answers == [held.expected(shown=square)]


def test_a_region_that_only_the_choices_cite_is_seen(holding):
    def shares(last):
        asked = {"choices": ["[2]", "[3]"], "regions": [*REGIONS, last]}
        return holding(pointed="pooled").expected("Which is nearest to [1]?", **asked).probabilities

    assert shares(Box(0, 0, 40, 40)) != shares(Box(100, 100, 180, 150))


@pytest.mark.parametrize("family", ["gemma3", "llava_onevision"])
def test_other_architectures_give_the_answers_of_load(holding, family):
    held = holding(family)
    questions = [Question(picture(n), text, regions=REGIONS, max_tokens=5) for n, text in enumerate([CITING, "[2]?"])]
    with held.steer() as steering:
        assert held.generate(steering.batch(questions)) == held.loaded.ask_batch(questions)
        held.generate(
            held.own_inputs(
                [CITING, NOT_CITING], [steering.mark(picture(), REGIONS)] * 2, padding=True, padding_side="left"
            )
        )
    assert steering.steered == [True, True]


@pytest.mark.parametrize("pointed", [False, True, "close-up"])
@pytest.mark.parametrize("use_cache", [True, False])
def test_a_prompt_of_ones_own_gets_the_measured_picture_size_and_the_same_rule(holding, pointed, use_cache):
    held = holding(pointed=pointed)
    with held.steer() as steering:
        shown = [steering.mark(picture(), REGIONS), steering.mark(picture(1), REGIONS), picture(2)]
        inputs = held.own_inputs([CITING, NOT_CITING, NOT_CITING], shown, padding=True, padding_side="left")
        answers = held.generate(inputs, use_cache=use_cache)
    assert answers == [
        held.expected(),
        held.expected(NOT_CITING, picture(1)),
        held.expected(NOT_CITING, picture(2), regions=[]),
    ]
    assert steering.steered == [True, pointed != "close-up", False]
    assert held.generate(inputs)[0] == held.expected(steer=False) != answers[0]


def test_region_tokens_leave_the_callers_tokens_and_logits_in_their_places(holding):
    held = holding(pointed="pooled")
    with held.steer() as steering:
        inputs, swapped = (steering.inputs(picture(), CITING, regions=each) for each in (REGIONS, REGIONS[::-1]))
        twice = {"do_sample": True, "top_k": 1, "num_return_sequences": 2, "return_dict_in_generate": True}
        length, tokens = inputs["input_ids"].shape[1], held.model.generate(**inputs, **GREEDY | twice).sequences
        logits = held.model(**inputs).logits
        assert held.generate(swapped) == [held.expected(regions=REGIONS[::-1])] != [held.expected()]
        shares = steering.choose(picture(), "What is [2]?", ["A red one", "Blue"], REGIONS)
        with pytest.raises(UserError, match="`labels` would not fit"):
            held.model(**inputs, labels=inputs["input_ids"])
    assert torch.equal(tokens[1, :length], inputs["input_ids"][0])
    assert held.processor.decode(tokens[1, length:]).strip() == held.expected()
    assert logits.shape[1] == length and logits[0, -1].argmax() == tokens[0, length]
    assert shares == pytest.approx(held.expected("What is [2]?", choices=["A red one", "Blue"]).probabilities, abs=1e-4)


def test_marks_that_are_drawn_in_are_steered_when_a_marker_or_marked_says_so(held):
    with held.steer() as steering:
        drawn = steering.mark(picture(), REGIONS)
    with held.steer() as steering:
        assert held.generate(held.own_inputs([CITING], [drawn])) == [held.expected()]
        assert held.generate(held.own_inputs([NOT_CITING], [drawn])) == [held.expected(NOT_CITING, steer=False)]
        assert held.generate(steering.inputs(drawn, NOT_CITING, marked=True)) == [held.expected(NOT_CITING)]


def test_inputs_that_look_the_same_but_are_steered_differently_are_refused(holding):
    held = holding(pointed=True)
    swapped = REGIONS[::-1]
    with held.steer() as steering:
        first = steering.inputs(picture(), CITING, regions=REGIONS)
        steering.inputs(picture(), CITING, regions=REGIONS)
        with pytest.raises(UserError, match="looks the same"):
            steering.inputs(picture(), CITING, regions=REGIONS, steer=False)
        assert held.generate(first) == [held.expected()] and steering.steered == [True]
        steering.inputs(picture(1), CITING, regions=REGIONS, marked=True)
        steering.inputs(picture(1), NOT_CITING, regions=swapped, marked=True)
        with pytest.raises(UserError, match="looks the same"):
            steering.inputs(picture(1), CITING, regions=swapped, marked=True)
        with pytest.raises(UserError, match="looks the same"):
            steering.mark(picture(1), swapped, marked=True)


def test_choice_scores_that_overflow_fail_that_reply_alone(held):
    choices = ["[1]", "[2]"]
    bad, good = (held.loaded.begin(Question(picture(n), CITING, choices, REGIONS)) for n in range(2))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match=r"overflowed.*model\.dtype"):
        patch.setattr(held.loaded.engine, "score", lambda *_, **__: [torch.full((2,), torch.nan), torch.zeros(2)])
        held.loaded.advance([bad, good])
    assert bad.answer is None and good.answer == "[1]"


def test_a_vector_is_added_at_the_markers_of_question_and_answer_and_nowhere_else(held, tmp_path, tiny_model):
    version = make_version(tmp_path, tiny_model(), sites=("query_markers", "answer_markers"))
    prompts = [
        f"<|im_start|>User:<image>{text}<end_of_utterance>\nAssistant: It is [1]."
        for text in (CITING, "Is [2] a cat or a dog?")
    ]
    states = []

    def run():
        with held.model.get_decoder().layers[2].register_forward_pre_hook(lambda _, given: states.append(given[0])):
            held.model(**inputs)

    with steer(held.model, held.processor, version):
        inputs = held.processor(text=prompts, images=[[picture()]] * 2, padding=True, return_tensors="pt")
        run()
    run()
    steered, plain = states
    moved = (steered != plain).any(-1)
    texts = [held.processor.decode(tokens[where]) for tokens, where in zip(inputs["input_ids"], moved, strict=True)]
    assert texts == [" [1] [2] [1].", " [2] [1]."]
    assert torch.equal(steered[moved], plain[moved] + torch.tensor(open_vectors(version).weights.tensors["vectors"][1]))


def test_the_pull_towards_a_label_is_that_of_the_engine(holding):
    held, choices = holding(pointed=True), ["It is [1]", "It is [2]"]
    with held.steer() as steering:
        inputs = steering.inputs(picture(), NOT_CITING, regions=REGIONS)
        answers = [steering.chat.answer(choice) for choice in choices]
        forced = [*answers[0][:-2]]  # up to the opening bracket

        def allowed(_, tokens):
            written = len(tokens) - inputs["input_ids"].shape[1]
            return [forced[written]] if written < len(forced) else [answer[written] for answer in answers]

        options = {"max_new_tokens": len(answers[0]), "output_logits": True, "return_dict_in_generate": True}
        output = held.model.generate(**inputs, **GREEDY | options, prefix_allowed_tokens_fn=allowed)
    said = output.sequences[0, -len(answers[0]) :]
    score = torch.cat(output.logits).log_softmax(-1)[range(len(said)), said].mean()
    row = held.loaded.begin(Question(picture(), NOT_CITING, regions=REGIONS)).row
    assert row.branch(held.loaded.engine.chat).extend(answers[0]).pulled
    expected = held.loaded.engine.score([row], [choices])[0][answers.index(tuple(said.tolist()))]
    assert float(score) == pytest.approx(float(expected), abs=1e-4)


def test_several_sequences_and_two_threads_are_each_steered(held):
    with held.steer() as steering, ThreadPoolExecutor(2) as pool:
        inputs = [steering.inputs(picture(), question, regions=REGIONS) for question in (CITING, NOT_CITING)] * 2
        assert list(pool.map(held.generate, inputs)) == [[held.expected()], [held.expected(NOT_CITING)]] * 2
        assert held.generate(inputs[0], do_sample=True, top_k=1, num_return_sequences=2) == [held.expected()] * 2


def test_the_with_waits_for_a_generate_that_another_thread_has_begun(held):
    begun, answers = threading.Event(), []
    with held.steer() as steering:
        inputs = steering.inputs(picture(), CITING, regions=REGIONS)
        watching = [lambda _, scores: begun.set() or scores]
        thread = threading.Thread(target=lambda: answers.extend(held.generate(inputs, logits_processor=watching)))
        thread.start()
        assert begun.wait(120)
    thread.join()
    assert answers == [held.expected()]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_beams": 2}, "beam search"),
        ({"generation_config": GenerationConfig(num_beams=2)}, "beam search"),
        ({"prompt_lookup_num_tokens": 2}, "assisted"),
        ({"assistant_model": object()}, "assisted"),
        ({"guidance_scale": 2.0}, "guidance_scale"),
        ({"prefill_chunk_size": 8}, "prefill_chunk_size"),
        ({"cache_implementation": "static"}, "static cache"),
        ({"custom_generate": print}, "custom_generate"),
        ({"inputs_embeds": torch.zeros(1, 3, 64)}, "inputs_embeds"),
    ],
)
def test_a_way_of_generating_that_cannot_be_steered_is_refused(held, options, cause):
    with held.steer() as steering, pytest.raises(UserError, match=cause):
        held.generate(steering.inputs(picture(), CITING, regions=REGIONS), **options)


def test_inputs_that_were_never_measured_are_refused(held):
    too_large = held.own_inputs([CITING], [picture()])
    frames = "<|im_start|>User:Frame from 00:00:<image>What is [1]?<end_of_utterance>\nAssistant:"
    text_first = "<|im_start|>User: What is [1]?<image><end_of_utterance>\nAssistant:"
    with held.steer() as steering:
        for inputs, cause in [
            (too_large, "larger"),
            (held.own_inputs([CITING, "[1]?"], [picture()] * 2, padding=True, padding_side="right"), "on the right"),
            (held.processor(text=frames, images=[picture()], return_tensors="pt"), "built on images"),
            (held.processor(text=text_first, images=[picture()], return_tensors="pt"), "picture first"),
        ]:
            with pytest.raises(UserError, match=cause):
                held.generate(inputs)
        with pytest.raises(UserError, match="built on images"):
            steering.inputs([picture()] * 2, CITING, regions=REGIONS, fps=1)


def test_a_filled_cache_a_stale_generate_and_a_second_with_are_refused(held):
    earlier = held.model.generate
    with held.steer() as steering:
        inputs, within = steering.inputs(picture(), CITING, regions=REGIONS), held.model.generate
        filled = DynamicCache()
        filled.update(torch.zeros(1, 2, 3, 16), torch.zeros(1, 2, 3, 16), 0)
        with pytest.raises(UserError, match="already filled"):
            held.generate(inputs, past_key_values=filled)
        with pytest.raises(UserError, match="not the steered one"):
            earlier(**inputs, **GREEDY)
        with pytest.raises(UserError, match="steered already"), held.steer():
            pass
        assert held.generate(inputs) == [held.expected()]
    with pytest.raises(UserError, match="after the `with`"):
        within(**inputs, **GREEDY)


def test_a_pointed_version_refuses_a_picture_whose_regions_it_does_not_know(holding):
    held = holding(pointed=True)
    with held.steer(), pytest.raises(UserError, match="give the regions"):
        held.generate(held.own_inputs([CITING], [picture()]))
    assert held.model.config.text_config._attn_implementation == "sdpa"


@pytest.mark.parametrize("pointed", [True, "pooled"])
def test_a_video_version_is_steered_on_video(holding, tiny_model, tmp_path, pointed):
    held, frames = holding("smolvlm2", pointed=True), [picture(), picture(1)]
    version = make_version(tmp_path, tiny_model("smolvlm2"), pointed, modality="video")
    with steer(held.model, held.processor, version) as steering:
        answers = held.generate(steering.inputs(frames, CITING, regions=REGIONS, fps=1))
    assert answers == [load(version).ask(frames, CITING, regions=REGIONS, fps=1, max_tokens=5)]
    assert steering.steered == [True]


def test_a_model_from_the_hub_is_known_by_its_name_and_revision_and_nothing_is_left_on_it(held, monkeypatch):
    vector_set = open_vectors(held.version)
    on_hub = replace(vector_set.provenance.model, id="team/model", revision="0123abc")
    vector_set = replace(vector_set, provenance=replace(vector_set.provenance, model=on_hub))
    block = held.model.get_decoder().layers[1]
    hooks = len(block._forward_hooks)
    monkeypatch.setattr(held.model.config, "name_or_path", "team/model")
    with steering_hooks(held.model, held.processor, vector_set, "open"):
        assert len(block._forward_hooks) > hooks
    with monkeypatch.context() as patch, pytest.raises(UserError, match="at 0123abc and fits no other model"):
        cached = {"main": "models--team--model/snapshots/4567def/model.safetensors"}
        patch.setattr("csteer.hooks.calls.try_to_load_from_cache", lambda *_, revision: cached.get(revision))
        steering_hooks(held.model, None, vector_set, "open").__enter__()
    held.model.config.name_or_path = "team/other"
    with pytest.raises(UserError, match="fits no other model"), steering_hooks(held.model, None, vector_set, "open"):
        pass
    assert len(block._forward_hooks) == hooks and not {"generate", "forward"} & vars(held.model).keys()
