"""Prints the named dependencies, each pinned at the lowest version that pyproject.toml allows."""

import sys
import tomllib
from pathlib import Path

dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
lowest = dict(dependency.split(">=") for dependency in dependencies)
print(*(f"{name}=={lowest[name]}" for name in sys.argv[1:]))
