from pathlib import Path

from csteer.errors import UserError
from csteer.items.records import write_items
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Inputs, Stage


def sample(build: Build, _: Inputs, output: Path) -> Counts:
    items = build.items("sample")
    if len({item.modality for item in items}) > 1:
        raise UserError("the sample mixes images and videos, and vectors are kept per modality; split the dataset")
    write_items(items, output)
    return Counts(len(items))


_KIND = needs.Need(("vectorize.design",), lambda _: None)  # it picks the kind of question, which the Items show
STAGE = Stage("sample", "questions", (), (needs.items("sample"), _KIND), sample)
