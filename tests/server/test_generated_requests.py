"""Any request gets an answer or a refusal, from either server."""

import copy
import json
import random
from collections import Counter

import pytest

from csteer import UserError
from csteer.registry.pyfunc import BadRequest, Served
from csteer.server.chat_request import read_chat_request
from tests.made_up_versions import data_url, picture, user_message

SMALL = picture(size=(40, 30))
REGIONS = [
    {"box": [1, 2, 20, 25], "label": 1, "frame": 0},
    {"point": [30, 9]},
    {"mask": [[1, 1, 9, 1, 9, 9]]},
    {"mask": {"size": [30, 40], "counts": [100, 200, 900]}},
]
SHARED = {"regions": REGIONS, "marked": False, "steer": True, "max_tokens": 2}
CHAT = SHARED | {
    "messages": [
        {"role": "system", "content": "Be brief."},
        user_message("What is it?", SMALL),
        {"role": "assistant", "content": "A cat."},
        {"role": "user", "content": [{"type": "text", "text": "And [1]?"}]},
    ],
    "temperature": 0,
    "seed": 1,
    "stop": ["."],
    "stream_options": {"include_usage": True},
}
INVOCATION = SHARED | {"images": [data_url(SMALL)], "question": "What is [1]?", "choices": ["Cat", "Dog"]}
ODD = [
    *(None, True, 0, -1, 1, 2.5, 1e-320, 1e308, 10**30, 10**400, float("nan"), float("inf")),
    *("", " ", "user", "system", "[9]", "<image>", "\x00", "\ud83d", "é猫", "data:,", "data:image/png;base64,AAAA"),
    *([], [[]], [None], [""], [1, 2], ["a", "a"], {}, {"type": "text"}, data_url(SMALL)[:200]),
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def damaged(request, rng):
    request = copy.deepcopy(request)
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(places(request)))
        if rng.random() < 0.15 and key != "max_tokens":
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD))
    return request | {"max_tokens": 2} if request["max_tokens"] is None else request


def test_generated_requests_get_an_answer_or_a_refusal(model):
    rng, outcomes = random.Random(0), Counter()
    routes = [
        (CHAT, lambda request: model.ask_batch([read_chat_request(json.dumps(request).encode()).question])),
        (INVOCATION, Served(model).predict),
    ]
    for request, ask in routes * 200:
        try:
            outcomes["answered"] += bool(ask(damaged(request, rng)))
        except (UserError, BadRequest):
            outcomes["refused"] += 1
    assert outcomes.total() == 400 and min(outcomes.values()) > 20


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"[]", b"[" * 5000, b"1" * 5000, b'{"a": 1, "a": 2}', b"0," * 2**20], ids=len
)
def test_a_body_that_is_no_request_is_refused(body):
    with pytest.raises(UserError):
        read_chat_request(body)
