"""Order, schedules, fan-out and DVC publishing."""

import os
from pathlib import Path

# Prefect reads these when it is first imported. Its local state goes into the workspace; a server that the user
# chose in a Prefect profile still wins.
if "PREFECT_HOME" not in os.environ:
    os.environ["PREFECT_HOME"] = str(Path.cwd() / ".prefect")
    if (_profiles := Path.home() / ".prefect" / "profiles.toml").exists():
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(_profiles))

# No proxy can reach a server on this machine's loopback address.
if (_direct := os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")) != "*":
    os.environ["no_proxy"] = ",".join(filter(None, [_direct, "127.0.0.1", "localhost"]))
