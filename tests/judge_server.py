"""A stand-in for an OpenAI-compatible server, on 127.0.0.1."""

import json
import re
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from csteer.judge.settings import JudgeSettings

MODEL = "mock-judge"


@dataclass(frozen=True)
class Request:
    body: dict
    headers: dict  # names in small letters

    @property
    def prompt(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)

    def block(self, name):
        """The text that the packaged prompts put in <question>, <truth> or <answer>."""
        found = re.search(rf"<{name}>\n(.*)\n</{name}>", self.prompt, re.S)
        return found[1] if found else ""


@dataclass(frozen=True)
class Response:
    body: dict | str
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop"):
    message = {"role": "assistant", "content": content}
    return Response({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]})


def error(status, message, retry_after=0):
    return Response({"error": {"message": message}}, status, {"Retry-After": str(retry_after)})


def default_reply(request):
    """Valid and fixed by the request. About two scores in three are at most 0.6; no rewrite equals its answer."""
    if not isinstance(request.body["messages"][-1]["content"], str):
        return "A"
    if '"rewrite"' in request.prompt:
        truth, answer = request.block("truth"), request.block("answer")
        return json.dumps({"rewrite": truth if truth and truth != answer.strip() else f"{answer} That is all."})
    scores = (0, 1) if '"score": 1 if' in request.prompt else (0, 0.2, 0.4, 0.6, 0.8, 1)
    return json.dumps({"score": scores[zlib.crc32(request.prompt.encode()) % len(scores)]})


def judged_by(server, **changes):
    """The `judge` section of params.yaml."""
    return {"kind": "openai", "base_url": server.url, "model": MODEL, "retries": 0, **changes}


class JudgeServer:
    """`reply(request)` gives the model's text, a whole Response, or None to hang up. It may be replaced at any time.

    `requests` holds the chat requests that reached `reply`. `models` is the Response to GET /models.
    With `key`, chat requests need it; as in llama.cpp, /models does not.
    """

    def __init__(self, reply=default_reply, key=None, port=0):
        self.key = key
        self.reply = reply
        self.requests = []
        self.models = Response({"data": [{"id": MODEL}]})
        self._http = _Server(("127.0.0.1", port), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def settings(self, **changes):
        return JudgeSettings(**{"kind": "openai", "base_url": self.url, "model": MODEL, **changes})

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.owner.models if self.path == "/v1/models" else error(404, "no such path"))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._send(error(404, "no such path"))
        key = self.server.owner.key
        if key and self.headers["Authorization"] != f"Bearer {key}":
            return self._send(error(401, "wrong key"))
        if "messages" not in body:
            return self._send(error(400, "no messages"))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()})
        self.server.owner.requests.append(request)
        reply = self.server.owner.reply(request)
        if reply is not None:
            self._send(completion(reply) if isinstance(reply, str) else reply)

    def _send(self, response):
        is_text = isinstance(response.body, str)
        content = (response.body if is_text else json.dumps(response.body)).encode()
        headers = {"Content-Type": "text/html" if is_text else "application/json", "Content-Length": len(content)}
        with suppress(ConnectionError):  # the client timed out or was killed
            self.send_response(response.status)
            for name, value in {**headers, **response.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        """Keeps the tests' output clean."""
