"""Reads both datasets to the last pixel, without a model."""

from typing import Any

from csteer.datasets.request import ROLES, Role
from csteer.datasets.survey import USED, BadRecords, Survey, noting
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.items.regions import Size
from csteer.pictures.contact_sheet import contact_sheet
from csteer.pictures.media import picture_id
from csteer.pictures.render import render, view_key
from csteer.tasks.build import Build
from csteer.tasks.shards import by_picture


def check_datasets(build: Build) -> dict[str, dict[str, Any]]:
    return {role: _check(build, role) for role in ROLES}


def _seen(size: Size, _: bool) -> Size:
    """Marks are drawn as for a model that sees 512 pixels a side, the smallest that is supported."""
    return 512, 512


def _check(build: Build, role: Role) -> dict[str, Any]:
    config, survey = build.config, build.surveys[role]
    survey.everything = True
    items: list[Item] = []
    problems: list[str] = []
    try:
        items = build.items(role)
    except BadRecords as bad:
        items, problems = bad.items, [f"{bad.path.name}, {problem}" for problem in bad.problems]
    except UserError as error:
        problems = [str(error)]
    views, drawable = {view_key(item): item for item in items}, set()
    undrawn = sorted(set(survey.pictures) - {picture for item in items for picture in item.images})
    with build.progress(f"check: {role}", len(views) + len(undrawn), "pictures") as step:
        for item in views.values():
            with noting(problems, getattr(config, role).dataset):
                render(item, config.marks, _seen, config.model.frames)
                drawable.add(view_key(item))
            step()
        for picture in undrawn:
            with noting(problems, getattr(config, role).dataset):
                picture_id(picture)  # decodes it, and only once for both roles
            step()
    sheet = build.workspace.work / "check" / f"{role}.png"
    sheet.unlink(missing_ok=True)
    if drawable:
        shown = [item for item in items if view_key(item) in drawable]
        contact_sheet(shown, config.marks, _seen, sheet, survey.names)
    return {
        "pictures": len(by_picture(items)),
        "questions": len(items),
        "classes": _by_class(survey),
        "stray_label_files": survey.stray_label_files,
        "problems": problems,
        "contact_sheet": str(sheet) if drawable else None,
    }


def _by_class(survey: Survey) -> dict[str, dict[str, Any]]:
    """The most used first."""
    ranked = sorted(survey.objects.items(), key=lambda entry: (-entry[1][USED], entry[0]))
    return {
        name: {"used": counts[USED], "skipped": {reason: n for reason, n in counts.most_common() if reason != USED}}
        for name, counts in ranked
    }
