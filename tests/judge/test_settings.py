import subprocess
import sys
from dataclasses import replace

import pytest

from csteer.errors import UserError
from csteer.judge import raise_if_too_many_failed
from csteer.judge.settings import JudgeSettings
from csteer.tasks.config import Config

REMOTE = JudgeSettings("openai", "http://127.0.0.1:8000/v1", "big")


@pytest.mark.parametrize(
    ("field", "value", "variable"),
    [
        ("base_url", "http://me:hunter22@127.0.0.1/v1", "api_key_env"),
        ("base_url", "http://127.0.0.1/v1?key=hunter22", "api_key_env"),
        ("cache", "postgresql+psycopg://me:hunter22@127.0.0.1/db", "CSTEER_JUDGE_CACHE"),
        ("cache", "postgresql+psycopg://127.0.0.1/db?user=me&password=hunter22", "CSTEER_JUDGE_CACHE"),
        ("api_key_env", "sk-hunter22", "never the key itself"),
        ("api_key_env", "gsk_hunter22", "never the key itself"),
        ("api_key_env", "HUNTER22" * 4, "never the key itself"),
    ],
)
def test_a_secret_is_refused_unquoted(field, value, variable):
    with pytest.raises(ValueError, match=variable) as raised:
        replace(REMOTE, **{field: value})
    assert "hunter22" not in str(raised.value).lower()


@pytest.mark.parametrize(
    "change",
    [{"kind": "x"}, {"model": None}, {"base_url": None}, {"base_url": "host/v1"}, {"cache": "a.db"}, {"timeout": 0}],
)
def test_a_bad_value_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        replace(REMOTE, **change)


def test_the_default_key_is_for_openais_own_address_alone():
    own = ["https://api.openai.com/v1", "https://eu.api.openai.com/v1/"]
    others = ["http://api.openai.com/v1", "https://api.openai.com.example.test/v1", "https://a.test/api.openai.com"]
    assert [replace(REMOTE, base_url=url).key_variable for url in own + others] == ["OPENAI_API_KEY"] * 2 + [None] * 3


def test_a_rewriter_inherits_the_judges_key_only_on_the_judges_server():
    judge = {"kind": "openai", "base_url": "http://127.0.0.1:8000/v1", "model": "big", "api_key_env": "MINE"}
    elsewhere = {"base_url": "http://127.0.0.1:8001/v1"}
    rewriters = [{"model": "small"}, elsewhere, elsewhere | {"api_key_env": "THEIRS"}]
    keys = [Config.model_validate({"judge": judge, "rewrite": one}).rewrite.key_variable for one in rewriters]
    assert keys == ["MINE", None, "THEIRS"]


def test_identity_holds_only_what_affects_replies():
    shared = "postgresql+psycopg://me@127.0.0.1:5432/db"
    assert (
        replace(REMOTE, timeout=1, retries=0, concurrency=1, api_key_env="K", cache=shared).identity()
        == REMOTE.identity()
    )
    for change in ({"model": "small"}, {"max_tokens": 5}, {"base_url": "http://127.0.0.1:8001/v1"}):
        assert replace(REMOTE, **change).identity() != REMOTE.identity()
    assert replace(REMOTE, kind="offline").identity() == JudgeSettings().identity()
    assert [(one.name, one.prompts_used) for one in (REMOTE, JudgeSettings())] == [
        ("openai:big", True),
        ("offline", False),
    ]


def test_above_a_tenth_failed_is_an_error_with_the_commonest_reason():
    raise_if_too_many_failed([], 0, "calls")
    raise_if_too_many_failed(["odd", "slow", "slow"], 30, "calls")
    with pytest.raises(UserError, match=r"3 of 29 calls.*slow"):
        raise_if_too_many_failed(["odd", "slow", "slow"], 29, "calls")


def test_a_build_loads_no_heavy_library_until_it_needs_one():
    code = "import sys, csteer.tasks.build; print({'openai', 'sqlalchemy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
