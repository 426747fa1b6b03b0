"""The one rule for what is steered: a question about a marked picture, of a sort that the verdict covered."""

from dataclasses import dataclass

from csteer.errors import UserError
from csteer.items.item import Item, Kind, Modality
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


def decide(vector_set: VectorSet, asked: Asked) -> Decision:
    """Refuses a question that plainly wants steering which this version cannot give."""
    if not (asked.modality and asked.has_marks):
        return Decision(why_plain="nothing is marked; give regions, or say `marked` if the marks are drawn in")
    vector_set.check_modality(asked.modality)
    if asked.form == "markers" and (asked.has_regions or asked.marked):
        vector_set.plan_for(asked.kind)
    if asked.form not in vector_set.covers.get(asked.kind, []):
        kind = "choice" if asked.kind == "choices" else "open"
        cites = "cite a marker" if asked.form == "markers" else "cite no marker"
        return Decision(why_plain=f"this version's verdict does not cover {kind} questions that {cites}")
    return Decision(vector_set.plan_for(asked.kind))


def steers_item(vector_set: VectorSet, item: Item) -> bool:
    """Whether a version that has its verdict would steer this question for a user."""
    try:
        return bool(decide(vector_set, Asked.of(item)).plan)
    except UserError:
        return False
