"""Parsing the JSON that users bring."""

from typing import Any

import jiter

from csteer.errors import UserError

_PLAINER = {
    "recursion limit": "it is nested over 200 deep",
    "hex escape": "a \\u escape is half a character, such as a cut emoji",
    "duplicate key": "a key appears twice in one object",
}


def parse_json(text: str | bytes, name: str = "this") -> Any:
    """Refuses a repeated key, half a character and deep nesting, all of which Python's own parser lets through."""
    content = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    try:
        return jiter.from_json(content, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        cause = "".join(f"{plainly}: " for words, plainly in _PLAINER.items() if words in str(error))
        cause += str(error) if b"\n" in content else str(error).replace("line 1 ", "")
        raise UserError(f"{name} is not JSON that csteer reads ({cause}); mend it") from None
