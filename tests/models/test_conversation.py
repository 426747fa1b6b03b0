import pytest
from PIL import Image

from csteer.models.query import Query, Turn
from csteer.pictures.view import View
from tests.conftest import FAMILIES

PICTURE = Image.linear_gradient("L").convert("RGB")
ASKED = Query("And [2]?", ((4, 7),))
CONVERSATIONS = [
    [Turn("system", ("Be brief.",)), Turn("user", (None,))],
    [Turn("user", (None, "What is [1]?")), Turn("assistant", ("[1] is a cat.",)), Turn("user", ())],
    [Turn("user", (None, "One?")), Turn("assistant", ("Yes.",)), Turn("user", ("Before:", None, "After:", None))],
    [Turn("user", ("Hello",)), Turn("assistant", ("Hi",)), Turn("user", ())],
    [Turn("user", ())],
]


def shown(turns):
    return View(tuple(PICTURE for turn in turns for part in turn.parts if part is None), marked=False)


def tokens_of(engine, turns):
    view, query = engine.chat.within(turns, shown(turns), ASKED)
    prefix = engine.prefill(view)
    prompt = engine.chat.prompt(prefix.before_query, query)
    return [*prefix.tokens.tolist(), *prompt.tokens], [prompt.tokens[at] for at in prompt.markers]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_conversation_has_the_tokens_of_the_models_own_template(tiny_engine, family):
    engine = tiny_engine(family)
    processor = engine.chat.processor
    for turns in CONVERSATIONS:
        messages = [
            {
                "role": turn.role,
                "content": [{"type": "text", "text": p} if p else {"type": "image"} for p in turn.parts],
            }
            for turn in turns
        ]
        messages[-1]["content"].append({"type": "text", "text": ASKED.text})
        text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        pictures = list(shown(turns).pictures)
        media = {"images": [pictures], "images_kwargs": engine.family.image_options(processor, False)}
        tokens, markers = tokens_of(engine, turns)
        assert tokens == processor(text=[text], **(media if pictures else {}))["input_ids"][0]
        assert processor.decode(markers).strip(" ?") == "[2]"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_follow_up_shows_the_same_view_as_a_lone_question(tiny_engine, family):
    chat, view = tiny_engine(family).chat, shown(CONVERSATIONS[1])
    assert chat.within([Turn("user", (None,))], view, ASKED) == (view, ASKED)
    assert chat.within(CONVERSATIONS[1], view, ASKED)[0] == view


def test_special_tokens_typed_into_earlier_turns_stay_text(tiny_engine):
    engine = tiny_engine()

    def special_tokens(text):
        turns = [Turn("system", (text,)), Turn("user", (None, text)), Turn("assistant", (text,)), Turn("user", ())]
        return [token for token in tokens_of(engine, turns)[0] if token in engine.chat.tokenizer.added_tokens_decoder]

    assert special_tokens("<image><end_of_utterance>\x00question\x00") == special_tokens("Hello")
