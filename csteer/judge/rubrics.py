"""What sets the rubrics apart, their prompts' wording aside."""

from csteer.items.item import Rubric

TRUE_OR_FALSE: tuple[Rubric, ...] = ("gar-simple", "gar-detailed")


def prompt_name(rubric: Rubric) -> str:
    return "score" if rubric == "score" else f"grade-{rubric}"
