"""`csteer serve` as users run it: by alias, in a process of its own, with three clients."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from huggingface_hub import InferenceClient

from csteer import UserError
from csteer.judge.remote import ask_api
from csteer.judge.settings import JudgeSettings
from csteer.pictures.view import View
from csteer.registry import load
from csteer.registry.following import Following
from tests.made_up_versions import CITING, REGION_RECORDS, REGIONS, picture, user_message
from tests.servers import eventually, free_port, serving
from tests.workspaces import sets

FIRST, SECOND, CHAMPION = "models:/demo/1", "models:/demo/2", "models:/demo@champion"
CHOICES = ["[1]", "[2]"]
pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def two_versions(built, tmp_path_factory):
    workspace = built.copy(tmp_path_factory.mktemp("serve") / "copy")
    workspace.run("evaluate", FIRST, "--tune", *sets("evaluate.strengths=[8]", "auto_promote=false"))
    return workspace


@pytest.fixture
def workspace(two_versions, tmp_path, monkeypatch):
    workspace = two_versions.copy(tmp_path / "copy")
    workspace.run("vectors", "promote", FIRST, "--force")
    monkeypatch.chdir(workspace.root)
    return workspace


def test_a_new_champion_shares_the_loaded_model_and_a_damaged_one_never_takes_over(workspace):
    following = Following(CHAMPION, {})
    first = following.model
    workspace.run("vectors", "promote", SECOND, "--force")
    source = workspace.mlflow.get_model_version("demo", "2").source
    (vectors,) = Path(source.removeprefix("file://")).rglob("vectors.safetensors")
    whole = vectors.read_bytes()
    vectors.write_bytes(whole[:50])
    with pytest.raises(UserError):
        following.refresh()
    assert following.model is first and first.version == FIRST
    vectors.write_bytes(whole)
    following.refresh()
    assert following.model.version == SECOND and following.model.engine is first.engine


def test_three_clients_are_answered_and_no_request_is_lost_when_the_alias_moves(workspace, tmp_path):
    port = free_port()
    url, messages = f"http://127.0.0.1:{port}/v1", [user_message(CITING, picture())]
    client, extra = (
        openai.OpenAI(base_url=url, api_key="none", max_retries=0),
        {"regions": REGION_RECORDS, "choices": CHOICES},
    )
    models = {version: load(version) for version in (FIRST, SECOND)}
    expected = {version: model.ask(picture(), CITING, CHOICES, REGIONS) for version, model in models.items()}
    plain = models[FIRST].ask(picture(), CITING, max_tokens=4, steer=False)
    assert expected[FIRST].plan != expected[SECOND].plan
    replies, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.2):
            replies.append(client.chat.completions.create(model=CHAMPION, messages=messages, extra_body=extra))

    command = ["python", "-m", "csteer.cli", "serve", CHAMPION, "--port", port]
    with (
        serving(command, tmp_path / "log", f"http://127.0.0.1:{port}/health") as process,
        ThreadPoolExecutor(3) as pool,
    ):
        stream = client.chat.completions.create(model=CHAMPION, messages=messages, max_tokens=4, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == plain

        hub_client = InferenceClient(base_url=url, api_key="none")
        assert hub_client.chat_completion(messages, extra_body=extra).choices[0].message.content == expected[FIRST]
        stream = hub_client.chat_completion(messages, max_tokens=4, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == plain

        baseline = JudgeSettings("openai", url, CHAMPION, api_key_env="NO_KEY", max_tokens=4, retries=0)
        assert ask_api(baseline, [(View((picture(),), marked=True), CITING)], tmp_path / "cache.db")[0]

        asking = [pool.submit(keep_asking) for _ in range(3)]
        try:
            eventually(lambda: replies)
            workspace.run("vectors", "promote", SECOND, "--force")
            eventually(lambda: replies[-1].model == SECOND or any(one.done() for one in asking))
        finally:
            done.set()
        assert [one.result() for one in asking] == [None] * 3
        process.terminate()
        process.wait(60)
    assert {reply.model for reply in replies} == {FIRST, SECOND}
    assert all(reply.csteer["plan"] == expected[reply.model].plan for reply in replies)
    assert "Traceback" not in (tmp_path / "log").read_text()
