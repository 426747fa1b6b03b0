"""Judges grade answers against the truth and correct the wrong ones."""

from pathlib import Path

from csteer.judge.offline import OfflineJudge, can_grade
from csteer.judge.offline.names import class_named
from csteer.judge.settings import JudgeSettings
from csteer.judge.types import Case, Grade, Judge, Rewrite, prompt_name, raise_if_too_many_failed
from csteer.prompts import Prompts

__all__ = [
    "Case",
    "Grade",
    "Judge",
    "JudgeSettings",
    "OfflineJudge",
    "Rewrite",
    "can_grade",
    "class_named",
    "open_judge",
    "prompt_name",
    "raise_if_too_many_failed",
]


def open_judge(settings: JudgeSettings, prompts: Prompts, default_cache: Path) -> Judge:
    """`default_cache` is the SQLite file for replies where the user has named no database."""
    if settings.kind == "offline":
        return OfflineJudge()
    # openai and sqlalchemy take a second to import, and most commands need neither.
    from csteer.judge.remote import RemoteJudge

    return RemoteJudge(settings, prompts, default_cache)
