"""Makes the engine's Rows of Items, with one look at each picture."""

from collections.abc import Sequence

from csteer.errors import UserError
from csteer.items.item import Item
from csteer.models.cores import in_background
from csteer.models.engine import Engine
from csteer.models.rows import Row
from csteer.models.steering import Steering
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import view_key
from csteer.pictures.view import View
from csteer.prompts import Prompts
from csteer.questions import Presenter, Question, can_steer
from csteer.weights import EditConfig


class Asker:
    def __init__(self, engine: Engine, marks: MarkStyle, prompts: Prompts) -> None:
        self.engine, self.presenter = engine, Presenter(engine.settings, engine.family, marks, prompts)

    def view(self, item: Item, edits: EditConfig = EditConfig()) -> View:
        try:
            return self.presenter.view(Question.of(item), edits)
        except UserError as error:
            raise UserError(f"item {item.id}: {error}") from error

    def rows(
        self, items: Sequence[Item], steerings: Sequence[Steering | None] = (), reminders: Sequence[str] = ()
    ) -> list[Row]:
        """A Row for each Item, with its own steering and reminder, if those are given."""
        questions = [Question.of(item) for item in items]
        applied = [
            steering if steering and can_steer(steering.config, asked) else None
            for asked, steering in zip(questions, steerings or [None] * len(items), strict=True)
        ]
        shown = [
            (item, steering.config if steering else EditConfig()) for item, steering in zip(items, applied, strict=True)
        ]
        keys = [(view_key(item), edits.region_tokens) for item, edits in shown]
        distinct = dict(zip(keys, shown, strict=True))
        looks = self.engine.map(self.engine.prefill, in_background(lambda each: self.view(*each), distinct.values()))
        prefixes = dict(zip(distinct, looks, strict=True))
        queries = map(self.presenter.query, questions, [edits for _, edits in shown], reminders or [""] * len(items))
        return [Row(prefixes[key], query, how) for key, query, how in zip(keys, queries, applied, strict=True)]
