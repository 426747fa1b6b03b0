"""Puts Items to the engine: draws their marks, looks at each picture once and words the query."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from csteer.items.item import Item
from csteer.models.engine import Engine
from csteer.models.prefix import Prefix
from csteer.models.query import Query, make_query
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, view_key
from csteer.pictures.view import View
from csteer.prompts import Prompts

DRAWN_AHEAD = 2


@dataclass(frozen=True)
class Asker:
    engine: Engine
    marks: MarkStyle
    prompts: Prompts

    def view(self, item: Item) -> View:
        return render(item, self.marks, self.engine.family.seen_size, self.engine.settings.frames)

    def query(self, item: Item, reminder: str = "") -> Query:
        return make_query(item.question, item.choices, self.engine.choice_style, self.prompts, reminder)

    def look(self, items: Sequence[Item]) -> list[Prefix]:
        """Each Item's prefix. The next pictures are drawn while the model works."""
        keys = [view_key(item) for item in items]
        distinct: dict[Hashable, Item] = dict(zip(keys, items, strict=True))
        prefixes = dict(zip(distinct, map(self.engine.prefill, self._views(list(distinct.values()))), strict=True))
        return [prefixes[key] for key in keys]

    def _views(self, items: Sequence[Item]) -> Iterator[View]:
        with ThreadPoolExecutor(1) as pool:
            drawing = deque(pool.submit(self.view, item) for item in items[:DRAWN_AHEAD])
            for item in items[DRAWN_AHEAD:]:
                drawing.append(pool.submit(self.view, item))
                yield drawing.popleft().result()
            yield from (future.result() for future in drawing)
