"""Users' JSON, checked by pydantic, with errors that name the key, its value and the fix."""

import json
import os
import unicodedata
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from csteer.errors import UserError, key_hint
from csteer.items.limits import check_characters


class Form(BaseModel):
    """A JSON object. A null counts as left out, which is how a table's export writes an absent value."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    noun: ClassVar[str] = "a record"

    @classmethod
    def parse(cls, given: Any, base: Path | None = None) -> Self:
        """Paths are relative to `base`. With none the JSON is untrusted, and may not name a file."""
        try:
            return cls.model_validate(given, context=base)
        except ValidationError as error:
            problem = error.errors()[0]
            key = next((part for part in reversed(problem["loc"]) if isinstance(part, str)), cls.noun)
            if problem["type"] == "missing":
                raise UserError(f"`{key}` is missing; add it") from None
            is_list = problem["type"] in ("list_type", "tuple_type")
            wanted = "a list in square brackets" if is_list else problem["msg"].removeprefix("Input should be ")
            raise _wrong(key, problem["input"], wanted) from None

    def only_one(self, *keys: str) -> str:
        """Which of the keys is given."""
        found = [key for key in keys if key in self.model_fields_set]
        if len(found) != 1:
            raise UserError(f"{self.noun} has {' and '.join(found) or 'none'} of {', '.join(keys)}; give exactly one")
        return found[0]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise UserError(f"{cls.noun} is {_shown(given)}; write it as a JSON object")
        keys = cls.model_fields
        if cls.model_config["extra"] == "forbid" and (unknown := [key for key in given if key not in keys]):
            raise UserError(f"{_shown(unknown[0])} is not a key of {cls.noun}; {key_hint(unknown[0], keys)}")
        return {key: value for key, value in given.items() if value is not None}


def expecting(wanted: str) -> WrapValidator:
    """Words the error of the type that it annotates."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise _wrong(str(info.field_name), value, wanted) from None

    return WrapValidator(validate)


def local_path(written: str, base: Path) -> Path:
    if not written or "\0" in written:
        raise UserError(f"{_shown(written)} cannot be a file's path; give one")
    written = written.replace("\\", "/")  # as Windows tools write it
    # macOS and Linux spell accents differently, and pasted text brings spaces that cannot be seen.
    others = {unicodedata.normalize(form, written).strip() for form in ("NFC", "NFD", "NFKC", "NFKD")} - {written, ""}
    spellings = [base / spelling for spelling in (written, *sorted(others))]
    return next(filter(os.path.exists, spellings), spellings[0]) if others else spellings[0]


def as_name(value: Any) -> str | None:
    """An id or a label, for which 1, 1.0 and "1" are the same. None if the value cannot be one."""
    name = _written_out(_whole(value))
    return unicodedata.normalize("NFC", name.strip()) or None if isinstance(name, str) else None


def _path(value: Any, info: ValidationInfo) -> Path | None:
    if not isinstance(value, str):
        return None
    if info.context is None:
        raise UserError("a request cannot name a mask file; give `mask` as COCO RLE or a polygon")
    return local_path(check_characters(value), info.context)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _written_out(value: Any) -> Any:
    if isinstance(value, str):
        return check_characters(value)
    is_number = type(value) in (int, float) and value == value  # NaN is how pandas writes an empty cell
    return str(value) if is_number else value


def _wrong(key: str, value: Any, wanted: str) -> UserError:
    return UserError(f"`{key}` has {_shown(value)}; give {wanted}")


def _shown(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
    except RecursionError:
        return "a value that is nested too deeply"
    return text if len(text) <= 60 else text[:57] + "..."


ONE_OR_MORE = BeforeValidator(lambda value: value if type(value) is list else [value])
Number = Annotated[float, Field(strict=True, allow_inf_nan=False), expecting("a finite number, without quotes")]
Numeral = Annotated[float, Field(allow_inf_nan=False), expecting("a finite number")]  # as a number or as text
Whole = Annotated[int, Field(strict=True), BeforeValidator(_whole), expecting("a whole number, without quotes")]
Flag = Annotated[bool, Field(strict=True), expecting("true or false, without quotes")]
Text = Annotated[str, BeforeValidator(_written_out), expecting("text in quotes")]
Name = Annotated[str, BeforeValidator(as_name), expecting("a name or a number")]
FilePath = Annotated[Path, BeforeValidator(_path), expecting("a file's path")]
