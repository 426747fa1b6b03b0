from csteer.verdict.record import Verdict


def why_not_champion(verdict: Verdict, design: str) -> str | None:
    """None for a version that may challenge the present champion."""
    if design == "random":
        return "it is the random control"
    if verdict.result != "helps":
        return f"its verdict is {verdict.result}"
    if verdict.not_above:
        return f"it does not score above the {' and '.join(verdict.not_above)} control"
    return None
