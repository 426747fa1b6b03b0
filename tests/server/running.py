"""The server on a real port, in a thread of the test's own process."""

import socket
import threading
from contextlib import contextmanager

import openai

from csteer.server import make_server


@contextmanager
def running(current, key=None, queue=64):
    """Gives the official client, pointed at it."""
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server = make_server("served", current, key, queue)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=240) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(120)
            assert not thread.is_alive()
