import subprocess
import sys

from csteer.tasks import progress


def test_progress_without_a_terminal_starts_at_once_and_gives_units_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_EVERY", -1)
    with progress.progress_bar("rollout", 24, unit="questions") as step:
        assert capsys.readouterr().err == "rollout: 24 questions to do\n"
        step(8)
    assert capsys.readouterr().err.startswith("rollout: 8 of 24 questions, about ")
    assert [progress.time_left(seconds) for seconds in (20, 600)] == ["about 20 s left", "about 10 min left"]


def test_work_that_ends_early_is_reported_as_finished():
    heard = []
    with progress.progress_bar("vectorize", 6, lambda *report: heard.append(report)) as step:
        step(2)
    assert heard == [("vectorize", 2, 6), ("vectorize", 2, 2)]


def test_a_build_speaks_before_it_imports_anything_slow(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "csteer.cli", "build"]
    before, line, _ = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.partition("Checking")
    assert line and not [name for name in ("numpy", "mlflow", "prefect", "torch") if name in before]
