import re
from collections.abc import Iterable
from difflib import get_close_matches

_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)\S*)@")  # a password may hold a slash, and a port is none
_SECRET_IN_QUERY = re.compile(r"(?<=[?&])[\w-]*(?:password|pwd|secret|token|key|sig|signature)=[^&\s]*", re.I)


class UserError(Exception):
    """Something the user can mend. The message names the cause and the fix; the CLI prints it and exits 2."""


def without_passwords(text: str) -> str:
    """Takes them out of the URLs in it."""
    return _SECRET_IN_QUERY.sub("", _LOGIN.sub("", text))


def key_hint(unknown: object, keys: Iterable[str]) -> str:
    close = get_close_matches(str(unknown).lower(), known := list(keys), n=1)
    return f'did you mean "{close[0]}"?' if close else f"remove it or use one of {', '.join(known)}"
