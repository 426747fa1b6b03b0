"""Pictures that arrive in a request, which can name no file and no URL."""

import base64
from typing import Any

from csteer.errors import UserError

MAX_REQUEST_BYTES = 64 * 2**20  # a 200 MP photo fits, in base64
TOO_LARGE = f"the request is over the limit of {MAX_REQUEST_BYTES // 2**20} MB; scale the pictures down, or send fewer"


def from_base64(picture: Any, field: str) -> bytes:
    """With or without the start of a `data:` URL."""
    try:
        text = picture.decode() if isinstance(picture, bytes) else picture
        return base64.b64decode("".join(text.rpartition("base64,")[2].split()), validate=True)
    except (AttributeError, ValueError):
        raise UserError(f"`{field}` must hold a picture's bytes in base64; paths and URLs are not read") from None
