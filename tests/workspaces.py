"""Drives the command line as a user would: in this process where that is enough, else in a new one."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from ruamel.yaml import YAML

from csteer.files import content_digest, read_jsonl, write_jsonl


def csteer(*arguments, cwd="."):
    from csteer.cli.main import main

    argv, out, err = ["csteer", *map(str, arguments)], io.StringIO(), io.StringIO()
    with chdir(cwd), patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return subprocess.CompletedProcess(argv, stop.code or 0, out.getvalue(), err.getvalue())


def sets(*overrides):
    return [part for override in overrides for part in ("--set", override)]


class Workspace:
    def __init__(self, root: Path):
        self.root = root

    @classmethod
    def create(cls, root, model):
        from csteer.registry.connection import connect

        assert csteer("init", root).returncode == 0
        connect(root, create=True)  # MLflow's tables take seconds to make
        return cls(root).edit(
            model={"id": str(model), "dtype": "float32"},
            sample={"size": 3},
            rollout={"count": 2, "max_tokens": 4},
            vectorize={"steps": 4},
            evaluate={"size": 24, "layers": [1, 2], "strengths": [1], "max_tokens": 3},
        )

    def copy(self, root):
        return Workspace(shutil.copytree(self.root, root))

    def edit(self, **sections):
        params = YAML(typ="safe").load(self.root / "params.yaml")
        for name, value in sections.items():
            params[name] = params.get(name, {}) | value if isinstance(value, dict) else value
        YAML().dump(params, self.root / "params.yaml")
        return self

    def run(self, *arguments):
        import prefect

        with prefect.tags(str(self.root)):
            done = csteer(*arguments, cwd=self.root)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def error(self, *arguments):
        done = csteer(*arguments, cwd=self.root)
        assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr + done.stdout
        return done.stderr + done.stdout

    def spawn(self, *command, env=None, check=True):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.root,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0 or not check, done.stderr + done.stdout
        return done

    def add_remote(self, url):
        (self.root / ".dvc/config.local").write_text(f"[core]\nremote = team\n['remote \"team\"']\nurl = {url}\n")

    def dvc_status(self):
        from csteer.flows.dvc_project import dvc_repo

        with dvc_repo(self.root) as repo:
            return repo.status()

    def versions(self):
        return self.json("vectors", "list")["versions"]

    def rows(self, name):
        return read_jsonl(self.root / "data" / name)

    def files(self, folder="data"):
        """The hash of each output."""
        return {path.name: content_digest(path) for path in (self.root / folder).iterdir() if path.name[0] != "."}

    @property
    def mlflow(self):
        from csteer.registry.connection import connect

        return connect(self.root, create=False)

    def artifacts(self):
        """Of this workspace's runs in Prefect's UI, the newest first."""
        import prefect
        from prefect.client.schemas.filters import FlowRunFilter

        with prefect.get_client(sync_client=True) as client:
            ours = FlowRunFilter(tags={"all_": [str(self.root)]})
            return client.read_artifacts(flow_run_filter=ours, sort="CREATED_DESC")

    def summary(self):
        """The newest verdict there."""
        return next(artifact.data for artifact in self.artifacts() if artifact.type == "markdown")

    def runs(self):
        client = self.mlflow
        return client.search_runs([client.get_experiment_by_name("csteer").experiment_id], order_by=["start_time"])


def run_stages(workspace, *overrides, until="evaluate"):
    """A build without Prefect, DVC and MLflow, which take most of a tiny one's time."""
    from csteer.tasks.build import Build
    from csteer.tasks.stage import run_stage
    from csteer.tasks.stages import STAGES

    build, finished = Build.open(workspace.root / "params.yaml", overrides), {}
    with build.workspace.in_use():
        for name, stage in STAGES.items():
            finished[name] = run_stage(stage, build, {read: finished[read].path for read in stage.inputs})
            if name == until:
                return finished


def rerun(result):
    return [name for name, stage in result["stages"].items() if not stage["cached"]]


def write_dataset(folder, pictures, seed=0, answers=("Red", "Blue"), **fields):
    """A jsonl dataset that even a tiny model can be fitted to: [1] is always one thing and [2] the other."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    regions, records = [{"box": [2, 2, 20, 30]}, {"point": [45, 20]}], []
    for number in range(pictures):
        name = f"pictures/{seed}-{number}.png"
        Image.fromarray(np.random.default_rng([seed, number]).integers(120, 136, (40, 64, 3), np.uint8)).save(
            folder / name
        )
        for label, answer in enumerate(answers, start=1):
            asked = {"question": f"What is [{label}]?", "choices": sorted(answers), "answer": answer}
            records.append({"id": f"{number}-{label}", "image": name, "regions": regions, **asked, **fields})
    write_jsonl(folder / "items.jsonl", records)
    return {"dataset": "jsonl", "path": str(folder / "items.jsonl"), "size": "all"}
