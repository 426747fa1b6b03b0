"""The stages as Prefect tasks, with progress in Prefect's UI."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import prefect
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.runtime import flow_run
from prefect.states import Failed

from csteer.errors import UserError, without_passwords
from csteer.registry.words import registration_text
from csteer.tasks.build import Build
from csteer.tasks.progress import say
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
    with prefect.get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=name)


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
        build.listener = bars = _ProgressArtifacts()
        if build.config.workers.ray:
            from csteer.flows.ray_workers import ray_runner

            build.runner = stack.enter_context(ray_runner(build.config.workers))
        yield
        bars.finish()


def artifact_key(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def check_server(client: Any) -> None:
    if client.api_healthcheck():
        raise UserError(
            without_passwords(f"Prefect at {client.api_url} does not answer; start it, or unset PREFECT_API_URL")
        )


def run_flow(flow: Any, **parameters: Any) -> Any:
    """Runs a flow from the command line, and waits until Prefect has recorded its tasks; at exit it would drop them."""
    with prefect.get_client(sync_client=True) as client:
        check_server(client)
        _started.clear()
        state = flow(**parameters, return_state=True)
        only = FlowRunFilter(id=FlowRunFilterId(any_=[state.state_details.flow_run_id]))
        for _ in range(50):
            if sum(
                bool(run.state and run.state.is_final()) for run in client.read_task_runs(flow_run_filter=only)
            ) >= len(_started):
                break
            time.sleep(0.2)
    return state.result()


class _ProgressArtifacts:
    def __init__(self) -> None:
        self._bars: dict[str, UUID] = {}
        self._open: str | None = None
        self._sent = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        if label != self._open:
            self.finish()
        if label not in self._bars:
            self._bars[label] = cast(UUID, create_progress_artifact(0.0, key=artifact_key(label), description=label))
        self._open = None if done == total else label
        if done == total or time.monotonic() - self._sent > 2:
            self._sent = time.monotonic()
            update_progress_artifact(self._bars[label], 100 * done / total)

    def finish(self) -> None:
        """Work may end short of its total, as when a fit stops early."""
        if self._open:
            update_progress_artifact(self._bars[self._open], 100)
        self._open = None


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
    parts += [f"**{headline(verdict)}**", "\n".join(f"- {escaped(line)}" for line in remarks(verdict))]
    if "stages" in result:
        parts.append(markdown_table([{"stage": name, "result": s["text"]} for name, s in result["stages"].items()]))
    create_markdown_artifact("\n\n".join(parts), key=artifact_key(f"{title} verdict"), description=verdict.result)
