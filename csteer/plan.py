"""A Plan says where a vector set is added, and how strongly."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from csteer.errors import UserError
from csteer.items.item import Kind

Site = Literal[
    "query_all", "query_markers", "last_prompt", "answer_markers", "answer_all", "region_tokens", "attention"
]
Mode = Literal["all", "marker-only", "in-query", "decomposed"]


@dataclass(frozen=True)
class Edit:
    """`h += strength * vectors[layer]` on the output of block `layer`, at the site's tokens.

    A site may have vectors of its own, in the tensor `vectors.SITE`.
    At the site `attention`, it stands for `strength * gains` in every block from `layer` on.
    """

    site: Site
    layer: int
    strength: float


Plan = tuple[Edit, ...]

# Sites in one tuple share a layer and a strength; the tuples are tuned one after the other.
_SITES: dict[tuple[Mode, Kind], list[tuple[Site, ...]]] = {
    ("all", "open"): [("last_prompt", "answer_all")],
    ("marker-only", "open"): [("answer_markers",)],
    ("in-query", "open"): [("query_markers", "answer_markers")],
    ("decomposed", "open"): [("query_markers",), ("answer_markers",)],
    ("all", "choices"): [("last_prompt",)],
    ("in-query", "choices"): [("query_markers", "last_prompt")],
    ("decomposed", "choices"): [("query_markers", "last_prompt")],
}


def site_groups(mode: Mode, kind: Kind) -> list[tuple[Site, ...]]:
    if (mode, kind) not in _SITES:
        raise UserError(
            "evaluate.mode marker-only steers decoded markers, and a choice question decodes nothing; "
            "use another mode, or a dataset of open questions"
        )
    return _SITES[mode, kind]


def edits_at(sites: Iterable[Site], layers: Iterable[int], strength: float) -> Plan:
    """One edit at `attention` covers every block, whatever the layers of the vectors."""
    sites = list(sites)
    added = tuple(Edit(site, layer, strength) for layer in layers for site in sites if site != "attention")
    return (*added, Edit("attention", 0, strength)) if "attention" in sites else added


def plan_for_kind(plan: Plan, kind: Kind) -> Plan:
    """A choice question decodes nothing, so edits of the answer do not apply to it."""
    return tuple(edit for edit in plan if kind == "open" or not edit.site.startswith("answer"))


def check_layers(layers: Iterable[int], depth: int, setting: str) -> None:
    for layer in layers:
        if not 0 <= layer < depth:
            raise UserError(f"layer {layer} is out of range: this model has blocks 0-{depth - 1}; change {setting}")


def plan_to_json(plan: Plan) -> list[dict[str, Any]]:
    return [asdict(edit) for edit in plan]


def describe_plan(plan: Plan) -> str:
    layers: dict[tuple[Site, float], list[int]] = {}
    for edit in (edit for edit in plan if edit.site != "attention"):
        layers.setdefault((edit.site, edit.strength), []).append(edit.layer)
    sites: dict[str, list[Site]] = {}
    for (site, strength), at in layers.items():
        sites.setdefault(f"layer{'s' * (len(at) > 1)} {', '.join(map(str, at))}, strength {strength:g}", []).append(
            site
        )
    parts = [f"{' and '.join(names)} at {where}" for where, names in sites.items()]
    parts += [f"attention towards the regions, strength {e.strength:g}" for e in plan if e.site == "attention"]
    return "; ".join(parts) or "no steering"
