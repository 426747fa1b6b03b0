"""The stages as Prefect tasks, with progress in Prefect's UI."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
import prefect
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext
from prefect.states import Failed

from csteer.errors import UserError, without_passwords
from csteer.flows.prefect_server import prefect_server
from csteer.registry.versions import registration_text
from csteer.tasks.build import Build
from csteer.tasks.progress import Listener, say
from csteer.tasks.stage import Finished, run_stage
from csteer.tasks.stages import STAGES
from csteer.verdict.record import Verdict
from csteer.verdict.words import headline, remarks

P = ParamSpec("P")
T = TypeVar("T")
_started: list[str] = []  # the tasks that this process has begun


def explaining_mistakes(function: Callable[P, T]) -> Callable[P, T]:
    """A flow or task that meets a UserError fails with its message. Raised, Prefect would log a traceback."""

    @wraps(function)
    def explained(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except UserError as error:
            return cast(T, Failed(message=str(error), data=error))

    return explained


def as_task(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Called directly, so that cancelling stops it at once. Stages keep their own cache, by content."""
    _started.append(name)
    task = prefect.task(name=name, cache_policy=NO_CACHE)(explaining_mistakes(lambda: function(*arguments)))
    return cast(T, task(return_state=True).result())


def tell(text: str) -> None:
    """Into the run's log in Prefect's UI."""
    prefect.get_run_logger().info("%s", text)


def name_run(name: str) -> None:
    """One that somebody started from a deployment keeps the name that they gave it."""
    context = FlowRunContext.get()
    if context and (run := context.flow_run) and (run.auto_scheduled or not run.deployment_id):
        context.client.update_flow_run(run.id, name=name)


def run_stages(build: Build) -> dict[str, Finished]:
    finished: dict[str, Finished] = {}
    for name, stage in STAGES.items():
        inputs = {needed: finished[needed].path for needed in stage.inputs}
        finished[name] = as_task(name, run_stage, stage, build, inputs)
        say(finished[name].describe())
        tell(finished[name].describe())
    return finished


@contextmanager
def running(build: Build) -> Iterator[None]:
    """Sets a Build up for work within a flow."""
    with ExitStack() as stack:
        stack.enter_context(build.workspace.in_use())
        build.listener = stack.enter_context(_progress_artifacts())
        if build.config.workers.ray:
            from csteer.flows.ray_workers import ray_runner

            build.runner = stack.enter_context(ray_runner(build.config.workers, build.config.model.device))
        yield


def artifact_key(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def check_server(client: Any) -> None:
    if client.api_healthcheck():
        raise UserError(
            without_passwords(f"Prefect at {client.api_url} does not answer; start it, or unset PREFECT_API_URL")
        )


def run_flow(flow: Any, **parameters: Any) -> Any:
    """Runs a flow from the command line."""
    with prefect_server(), prefect.get_client(sync_client=True) as client:
        check_server(client)
        _started.clear()
        try:
            state = flow(**parameters, return_state=True)
            _await_tasks(client, state.state_details.flow_run_id)
        except httpx.HTTPError as error:
            cause = without_passwords(f"Prefect at {client.api_url} stopped answering ({error})")
            raise UserError(f"{cause}; the work is kept, so run this again when it is back") from None
    return state.result()


def _await_tasks(client: Any, run: UUID) -> None:
    """Until Prefect has recorded them; at exit it would drop them."""
    for _ in range(100):
        tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run])))
        if sum(task.state.is_final() for task in tasks if task.state) >= len(_started):
            return
        time.sleep(0.1)


@contextmanager
def _progress_artifacts() -> Iterator[Listener]:
    """A thread of its own sends them, so that a Prefect server which is away neither slows nor stops the work."""
    wanted: dict[str, float] = {}  # percent, by label
    sent: dict[str, float] = {}
    bars: dict[str, UUID] = {}
    ended = threading.Event()

    def listen(label: str, done: int, total: int) -> None:
        wanted[label] = 100 * done / total if total else 100

    def send() -> None:
        with suppress(httpx.HTTPError):
            for label, percent in wanted.copy().items():
                if label not in bars:
                    key = artifact_key(label)
                    bars[label] = cast(UUID, create_progress_artifact(percent, key=key, description=label))
                elif sent[label] != percent:
                    update_progress_artifact(bars[label], percent)
                sent[label] = percent

    def keep_sending() -> None:
        while not ended.wait(2):
            send()
        send()

    (sender := threading.Thread(target=copy_context().run, args=[keep_sending], daemon=True)).start()
    try:
        yield listen
    finally:
        ended.set()
        sender.join(10)


def escaped(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [list(map(escaped, rows[0])), ["---"] * len(rows[0]), *(list(map(escaped, row.values())) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def link(text: str, address: str | None) -> str:
    return f"[{escaped(text)}]({address})" if address else escaped(text)


def post_summary(title: str, verdict: Verdict, result: Mapping[str, Any], subject: str = "") -> None:
    """`subject` is Markdown that says what was tested."""
    parts = [subject] if subject else []
    if "uri" in result:
        shown = {**result, "gate": escaped(result["gate"])}
        parts.append(registration_text(shown, link(result["uri"], result["link"])))
    if result.get("report_link"):
        parts.append(link("Open report.html", result["report_link"]))
    elif "folder" in result:  # a browser follows no link from a web page to a file
        parts.append(f"The report is {escaped(Path(result['folder'], 'evaluation', 'report.html'))}")
    parts += [f"**{headline(verdict)}**", "\n".join(f"- {escaped(line)}" for line in remarks(verdict))]
    if "stages" in result:
        parts.append(markdown_table([{"stage": name, "result": s["text"]} for name, s in result["stages"].items()]))
    create_markdown_artifact("\n\n".join(parts), key=artifact_key(f"{title} verdict"), description=verdict.result)
