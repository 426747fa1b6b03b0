"""Order, schedules, fan-out and DVC publishing."""

import os
from pathlib import Path

# Prefect reads these when it is first imported. Its local state goes into the workspace; a server that the user
# chose in a Prefect profile still wins.
if "PREFECT_HOME" not in os.environ:
    os.environ["PREFECT_HOME"] = str(Path.cwd() / ".prefect")
    if (_profiles := Path.home() / ".prefect" / "profiles.toml").exists():
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(_profiles))
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")


def has_server() -> bool:
    """Whether the user may have named a Prefect server. Importing Prefect to ask it would take seconds."""
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or Path(os.environ["PREFECT_HOME"], "profiles.toml")
    return bool(os.environ.get("PREFECT_API_URL")) or any(map(os.path.exists, [profiles, "prefect.toml", ".env"]))
