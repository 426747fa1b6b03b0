"""The one rule for what is steered: a question about a marked picture, of a sort that the verdict covered."""

from dataclasses import dataclass

from csteer.answering.question import Question
from csteer.errors import UserError
from csteer.items.item import Item, Kind, Modality
from csteer.pictures.view import View
from csteer.plan import Plan
from csteer.vectors import VectorSet
from csteer.verdict.coverage import Form, form_of


@dataclass(frozen=True)
class Asked:
    """All that the rule reads of a question."""

    kind: Kind
    text: str  # the question and its choices
    modality: Modality | None  # None: there is no picture
    has_regions: bool
    marked: bool  # the asker says that the marks are drawn in

    @classmethod
    def of(cls, item: Item) -> "Asked":
        return cls(item.kind, "\n".join([item.question, *item.choices]), item.modality, bool(item.regions), item.marked)

    @property
    def form(self) -> Form:
        return form_of(self.text)

    @property
    def has_marks(self) -> bool:
        """Markers with no regions mean that the marks are drawn in."""
        return self.modality is not None and (self.has_regions or self.marked or self.form == "markers")


@dataclass(frozen=True)
class Decision:
    plan: Plan = ()
    why_plain: str | None = None


_UNMARKED = Decision(why_plain="nothing is marked; give regions, or say `marked` if the marks are drawn in")


def decide(vector_set: VectorSet, asked: Asked) -> Decision:
    """Refuses a question that plainly wants steering which this version cannot give."""
    if not (asked.modality and asked.has_marks):
        return _UNMARKED
    vector_set.check_modality(asked.modality)
    if asked.form == "markers" and (asked.has_regions or asked.marked):
        vector_set.plan_for(asked.kind)
    if asked.form not in vector_set.covers.get(asked.kind, []):
        kind = "choice" if asked.kind == "choices" else "open"
        cites = "cite a marker" if asked.form == "markers" else "cite no marker"
        return Decision(why_plain=f"this version's verdict does not cover {kind} questions that {cites}")
    if vector_set.needs_regions and not asked.has_regions:
        raise UserError(
            f"{vector_set.source} points the model at each region, so it must know where they are; "
            "give the regions, and say `marked` if their marks are already drawn in"
        )
    return Decision(vector_set.plan_for(asked.kind))


def decide_for(vector_set: VectorSet | None, question: Question, view: View) -> Decision:
    modality: Modality | None = "video" if view.is_video else "image" if view.pictures else None
    asked = Asked(question.kind, question.text, modality, bool(question.regions), question.marked)
    if not asked.has_marks:
        return _UNMARKED
    if not (vector_set and question.steer):
        return Decision(why_plain="steering is turned off" if vector_set else "no vectors are given")
    return decide(vector_set, asked)


def steers_item(vector_set: VectorSet, item: Item) -> bool:
    """Whether a version that has its verdict would steer this question for a user."""
    try:
        return bool(decide(vector_set, Asked.of(item)).plan)
    except UserError:
        return False
