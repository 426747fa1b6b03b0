"""The Prefect server that a command uses: the user's, or else one of its own, which ends with it however it ends.

Prefect can start one by itself, but that outlives a killed command, and the command cannot work while it starts.
"""

import asyncio
import gc
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


def may_have_server() -> bool:
    """Whether the user may have named one. Importing Prefect to ask it would take longer than a build with no work."""
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or Path(os.environ["PREFECT_HOME"], "profiles.toml")
    return bool(os.environ.get("PREFECT_API_URL")) or any(map(os.path.exists, [profiles, "prefect.toml", ".env"]))


@contextmanager
def prefect_server() -> Iterator[None]:
    """Returns at once. Requests wait until the server is ready."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    if PREFECT_API_URL.value():
        yield
        return
    listener = local_listener()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    with start_server(listener), temporary_settings({PREFECT_API_URL: address}):
        try:
            yield
        finally:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            APILogWorker.drain_all()
            EventsWorker.drain_all()


def local_listener() -> socket.socket:
    # asyncio sends small packets without delay only on a socket that names its protocol.
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    return listener


def start_server(listener: socket.socket) -> "subprocess.Popen[bytes]":
    """It takes the listener over, and serves until its standard input is closed."""
    quick = dict.fromkeys(["PREFECT_API_BLOCKS_REGISTER_ON_START", "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION"], "false")
    with listener:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=os.environ | quick | {"PREFECT_API_DATABASE_MIGRATE_ON_START": "false", "PREFECT_UI_ENABLED": "false"},
            start_new_session=True,  # so that it can still record a run that Ctrl-C ends
        )


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    with FileLock(Path(os.environ["PREFECT_HOME"], "start.lock")):  # two builds would race to create the tables
        await provide_database_interface().create_db()
    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="critical"))

    def end_with_command() -> None:
        sys.stdin.read()
        os._exit(0)  # all that was answered is in the database, and an orderly end takes seconds

    threading.Thread(target=end_with_command, daemon=True).start()
    gc.freeze()
    gc.enable()
    await server.serve([listener])


if __name__ == "__main__":
    gc.disable()  # starting makes little garbage, and looking for it takes a quarter of the time
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
