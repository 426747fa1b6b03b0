"""What a request must pass before it costs anything: the key, its size and the time that it takes to arrive."""

import asyncio
import ipaddress
import secrets
import threading
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from csteer.items.user_files import MAX_REQUEST_BYTES, TOO_LARGE
from csteer.server.completions import Refusal, error_response

KEY_VARIABLE = "CSTEER_SERVE_KEY"
CHAT_ROUTE = "/v1/chat/completions"
HELD_BYTES = 4 * MAX_REQUEST_BYTES
UPLOAD_SECONDS = 120


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Admission:
    """Hands the chat route its whole body as `state.body`, and `state.left`, which is set once the client is gone."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key
        self._bodies: dict[threading.Event, bytearray] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, left = Request(scope, receive), threading.Event()
        try:
            self._check_sender(scope["path"], request.headers)
            if (scope["method"], scope["path"]) != ("POST", CHAT_ROUTE):
                return await self._app(scope, receive, send)
            body = self._bodies[left] = bytearray()
            await self._read(request, body)
            await self._answer_unless_left({**scope, "state": {"body": body, "left": left}}, receive, send)
        except Refusal as refusal:
            await error_response(*refusal.args)(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):  # the client has left, or the server's grace is over
            pass
        finally:
            left.set()
            self._bodies.pop(left, None)

    def _check_sender(self, path: str, headers: Headers) -> None:
        if not self._key:
            # Otherwise any web page could reach this server, by pointing a name of its own at 127.0.0.1.
            host = headers.get("host", "localhost")
            if not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
                raise Refusal(403, f"without a key, only 127.0.0.1 and localhost are answered; set {KEY_VARIABLE}")
        elif path not in ("/", "/health"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), self._key.encode()):
                raise Refusal(401, f"the key is missing or wrong; send the server's {KEY_VARIABLE} as the API key")

    async def _read(self, request: Request, body: bytearray) -> None:
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise Refusal(413, TOO_LARGE)
        # A browser lets another site's page send any other type unasked.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "send JSON, with the header Content-Type: application/json")
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MAX_REQUEST_BYTES:
                        raise Refusal(413, TOO_LARGE)
                    if sum(map(len, self._bodies.values())) > HELD_BYTES:
                        raise Refusal(429, "too many large requests are under way; try again shortly")
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive in {UPLOAD_SECONDS} seconds; send it again") from None

    async def _answer_unless_left(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def nothing_more() -> Message:
            return await asyncio.Future()

        answering = asyncio.ensure_future(self._app(scope, nothing_more, send))
        leaving = asyncio.ensure_future(receive())  # after the body, only a disconnection can come
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            answering.cancel()
        if answering.done():
            answering.result()
