"""`csteer serve`: OpenAI's chat completions, and a page to try them on."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.resources import files

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from starlette.exceptions import HTTPException

from csteer.errors import UserError
from csteer.server.admission import CHAT_ROUTE, Admission
from csteer.server.chat_request import read_chat_request
from csteer.server.completions import Completion, ServedAnswer, as_event, error_body, error_response, json_response
from csteer.server.scheduler import Event, Scheduler, Ticket
from csteer.steered import SteeredModel

GRACE_SECONDS = 8  # for requests under way after a stop signal; Docker kills after 10
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def make_server(name: str, current: Callable[[], SteeredModel], key: str | None, queue: int) -> uvicorn.Server:
    """`name` is what the user asked to serve, and `current` gives the version that it stands for now."""
    scheduler, started = Scheduler(queue), int(time.time())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        scheduler.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # its documentation pages load scripts from elsewhere
    app.add_middleware(Admission, key=key)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        routes = "GET /, GET /health, GET /v1/models and POST /v1/chat/completions"
        return error_response(error.status_code, f"{error.detail}; this server answers {routes}")

    @app.exception_handler(UserError)
    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return error_response(*_status_and_message(error))

    @app.get("/")
    async def page() -> Response:
        html = files("csteer.server").joinpath("page.html").read_text(encoding="utf-8")
        return HTMLResponse(html, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok", **scheduler.load()})

    @app.get("/v1/models")
    async def models() -> Response:
        served = {"id": name, "object": "model", "created": started, "owned_by": "csteer"}
        return json_response({"object": "list", "data": [served | current().describe()]})

    @app.post(CHAT_ROUTE)
    async def chat_completions(request: Request) -> Response:
        chat, model = await asyncio.to_thread(read_chat_request, request.state.body), current()
        if chat.model.startswith("models:") and chat.model not in (name, model.version):
            return error_response(404, f"this server answers as {name}, which is {model.version} now; ask for that")
        events, loop = asyncio.Queue[Event](), asyncio.get_running_loop()

        def tell(event: Event) -> None:
            if chat.stream or not isinstance(event, str):
                with suppress(RuntimeError):  # the loop is closed: the server is stopping
                    loop.call_soon_threadsafe(events.put_nowait, event)

        scheduler.submit(Ticket(model, chat.question, tell, request.state.left))
        first, completion = await events.get(), Completion(model.version)
        request.state.body.clear()  # so that a client that is slow to read holds no room
        if isinstance(first, Exception):
            return error_response(*_status_and_message(first))
        if isinstance(first, ServedAnswer) and not chat.stream:
            return json_response(completion.whole(first))
        chunks = _chunks(completion, first, events, chat.stream_usage)
        return StreamingResponse(chunks, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=GRACE_SECONDS)
    return uvicorn.Server(config)


async def _chunks(
    completion: Completion, event: Event, events: asyncio.Queue[Event], usage: bool
) -> AsyncIterator[str]:
    yield as_event(completion.chunk({"role": "assistant", "content": ""}))
    while isinstance(event, str):
        yield as_event(completion.chunk({"content": event}))
        event = await events.get()
    if isinstance(event, Exception):
        yield as_event(error_body(*_status_and_message(event)))
        return
    yield as_event(completion.last_chunk(event))
    if usage:
        yield as_event(completion.usage_chunk(event))
    yield "data: [DONE]\n\n"


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, UserError):
        return 400, str(error)
    return 500, "the server failed to answer; its log has the cause"
