"""Reads both datasets to the last pixel, without a model."""

from typing import Any

from csteer.datasets.problems import BadRecords, noting
from csteer.datasets.request import ROLES, Role
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.contact_sheet import contact_sheet
from csteer.pictures.render import render, view_key
from csteer.pictures.view import Size
from csteer.tasks.build import Build
from csteer.tasks.shards import by_picture


def check_datasets(build: Build) -> dict[str, dict[str, Any]]:
    return {role: _check(build, role) for role in ROLES}


def _seen(size: Size, _: bool) -> Size:
    """Marks are drawn as for a model that sees 512 pixels a side, the smallest that is supported."""
    return 512, 512


def _check(build: Build, role: Role) -> dict[str, Any]:
    config = build.config
    items: list[Item] = []
    problems: list[str] = []
    try:
        items = build.items(role)
    except BadRecords as bad:
        items, problems = bad.items, [f"{bad.path.name}, {problem}" for problem in bad.problems]
    except UserError as error:
        problems = [str(error)]
    views, drawable = {view_key(item): item for item in items}, []
    with build.progress(f"check: {role}", len(views)) as step:
        for item in views.values():
            with noting(problems, getattr(config, role).dataset):
                render(item, config.marks, _seen, config.model.frames)
                drawable.append(item)
            step()
    sheet = build.workspace.work / "check" / f"{role}.png"
    sheet.unlink(missing_ok=True)
    if drawable:
        contact_sheet(drawable, config.marks, _seen, sheet)
    counts = {"pictures": len(by_picture(items)), "questions": len(items)}
    return counts | {"problems": problems, "contact_sheet": str(sheet) if drawable else None}
