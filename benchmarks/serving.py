"""Starts `csteer serve`, and measures it through the openai client: its speed, or how it lasts."""

import argparse
import base64
import io
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import openai
import psutil
from PIL import Image

from csteer.items.regions import Size
from csteer.registry.store import open_registry

CLIENTS, ALIAS, SIZE = 8, "benchmark", (640, 480)
REGIONS = [{"box": [40, 60, 280, 400]}, {"box": [340, 80, 600, 420]}]
OPEN = "Describe [{}] and all that is around it in detail."
BAD: list[dict[str, Any]] = [
    {"regions": [{"box": [0, 0, 9999, 9]}, {"point": [5, 5]}]},
    {"regions": [{"point": [5, 5], "label": 7}]},
    {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,AAAA"}}]}]},
    {"messages": [{"role": "user", "content": "?" * 100_000}]},
    {"n": 2},
]


class Server:
    def __init__(self, process: psutil.Process, url: str, size: Size) -> None:
        self.process, self._size = process, size
        key = os.environ.get("CSTEER_SERVE_KEY", "none")
        self._client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=1800)

    def ask(self, picture: int, text: str, max_tokens: int = 16, stream: bool = False, **extra: Any) -> Any:
        """The reply, or a stream's last chunk."""
        url = _picture(picture, self._size)
        content: Any = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
        reply: Any = self._client.chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": content}],
            max_tokens=max_tokens,
            stream=stream,
            extra_body={"regions": REGIONS} | extra,
        )
        return list(reply)[-1] if stream else reply

    def timed(self, work: Callable[..., Any], *arguments: Any, **named: Any) -> tuple[Any, np.ndarray]:
        """The result, and [wall seconds, the server's CPU seconds]."""
        before = self._clocks()
        return work(*arguments, **named), self._clocks() - before

    def _clocks(self) -> np.ndarray:
        return np.array([time.perf_counter(), sum(self.process.cpu_times()[:2])])


@contextmanager
def started(vectors: str, size: Size = SIZE) -> Iterator[Server]:
    command = [sys.executable, "-m", "csteer.cli", "serve", vectors, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as pool:
        try:
            assert process.stderr
            while not (line := process.stderr.readline()).startswith("Serving"):
                print(line, end="", file=sys.stderr)
                if not line:
                    raise SystemExit("the server did not start")
            pool.submit(sys.stderr.writelines, process.stderr)
            yield Server(psutil.Process(process.pid), line.split(" at ")[1].partition(",")[0], size)
        finally:
            process.terminate()


def speed(vectors: str, pictures: int, tokens: int, size: Size) -> dict[str, Any]:
    choices = {"choices": ["Red", "Green", "Blue"]}
    with started(vectors, size) as server, ThreadPoolExecutor(CLIENTS) as pool:
        server.ask(pictures, OPEN.format(1), 2)  # warms up
        first, second = (
            np.median(
                [server.timed(server.ask, n, f"What colour is [{label}]?", **choices)[1] for n in range(pictures)], 0
            )
            for label in (1, 2)
        )

        def answer_all(each: Callable[..., Any]) -> list[Any]:
            return list(
                each(lambda n: server.ask(n % pictures, OPEN.format(1 + n // pictures % 2), tokens), range(CLIENTS))
            )

        (alone, one_by_one), (together, at_once) = server.timed(answer_all, map), server.timed(answer_all, pool.map)
    written = [sum(reply.usage.completion_tokens for reply in replies) for replies in (alone, together)]
    figures = {"first_question": first, "second_question": second, "second_ratio": first / second}
    figures |= {"one_by_one": one_by_one, "concurrent": at_once, "concurrent_ratio": one_by_one / at_once}
    clocks = {name: {"wall": round(wall, 2), "cpu": round(cpu, 2)} for name, (wall, cpu) in figures.items()}
    return clocks | {"tokens": written, "steered": all(reply.steered for reply in together)}


def soak(before: str, after: str, requests: int) -> dict[str, Any]:
    """A fifth of the requests are bad, and an alias of its own moves between two versions in the middle."""
    with open_registry(Path.cwd()) as registry:
        old, new = registry.resolve(before), registry.resolve(after)
        registry.client.set_registered_model_alias(old.name, ALIAS, old.version)
        try:
            with started(f"models:/{old.name}@{ALIAS}") as server, ThreadPoolExecutor(CLIENTS) as pool:

                def one(number: int) -> tuple[str, int]:
                    if number == requests // 2:
                        registry.client.set_registered_model_alias(new.name, ALIAS, new.version)
                    return _outcome(server, number), server.process.memory_info().rss

                outcomes, memory = zip(*pool.map(one, range(requests)), strict=True)
        finally:
            registry.client.delete_registered_model_alias(old.name, ALIAS)
    tenths = [round(median(part) / 2**20) for part in np.array_split(memory, 10)]
    return {"outcomes": dict(Counter(outcomes)), "memory_mb_by_tenth": tenths}


def _outcome(server: Server, number: int) -> str:
    rng, is_bad = random.Random(number), number % 5 == 4
    extra = rng.choice(BAD if is_bad else [{}, {"stream": True}, {"choices": ["[1]", "[2]"]}])
    try:
        reply = server.ask(rng.choice([number, rng.randrange(8)]), OPEN.format(rng.choice("12")), 8, **extra)
    except openai.APIError as error:
        return "refused" if is_bad and isinstance(error, openai.BadRequestError) else f"lost: {error.message}"
    return "lost: a bad request was answered" if is_bad else f"answered by {reply.model}"


def _picture(seed: int, size: Size) -> str:
    blocks, encoded = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8), io.BytesIO()
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(encoded, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("vectors", help="a version with Plans for both kinds of question")
    parser.add_argument("--soak", metavar="NEXT", help="in place of speed: the version to change to in the middle")
    parser.add_argument("--requests", type=int, default=1000, help="of a soak")
    parser.add_argument("--pictures", type=int, default=8)
    parser.add_argument("--size", type=int, nargs=2, default=SIZE, help="of those, no smaller than the default")
    parser.add_argument("--tokens", type=int, default=64, help="of an open answer, at most")
    given = parser.parse_args(arguments)
    if given.soak:
        print(json.dumps(soak(given.vectors, given.soak, given.requests), indent=2))
    else:
        print(json.dumps(speed(given.vectors, given.pictures, given.tokens, tuple(given.size)), indent=2))


if __name__ == "__main__":
    main()
