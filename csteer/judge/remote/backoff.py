"""Which errors deserve another try, and after how long."""

import re
import threading
import time
from email.utils import mktime_tz, parsedate_tz

import openai
import tenacity

LONGEST_PAUSE = 300.0
_growing_pause = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 1)


class Stopped(Exception):
    """The caller no longer wants the reply."""


def is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError)


def retrying(retries: int, stop: threading.Event) -> tenacity.Retrying:
    """The client's own retries would sleep and send on after Ctrl-C; these end when `stop` is set."""

    def sleep(seconds: float) -> None:
        if stop.wait(seconds):
            raise Stopped

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=_pause,
        sleep=sleep,
        reraise=True,
    )


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("retry-after", "") if isinstance(error, openai.APIStatusError) else ""
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return min(float(asked), LONGEST_PAUSE)
    if date := parsedate_tz(asked):
        return min(max(mktime_tz(date) - time.time(), 0), LONGEST_PAUSE)
    return _growing_pause(state)
