"""Templates for output names. They are filled in by plain substitution, never evaluated."""

import functools
import os
import re

from imgpipe import system
from imgpipe.errors import UsageError, suggest
from imgpipe.formats.base import uncompressed_name

SINGLE = "filter.{index}.{ext}"
BATCH = "{stem}_filter.{index}.{ext}"
_FIELDS = ["stem", "name", "index", "frame", "ext"]
_FIELD = r"\{(stem|name|ext|index|frame)(?:(?:(?<=index)|(?<=frame)):0?([1-9])d?)?\}"


def check_template(template: str) -> str:
    rest = re.sub(_FIELD, "x", template)
    if unknown := re.search(r"\{([^{}]*)\}", rest):
        raise UsageError(f"{unknown[0]} is not a field; {suggest(unknown[1], _FIELDS)}")
    if "{" in rest or "}" in rest:
        raise UsageError("has a brace without its partner; fields look like {stem}")
    if "\0" in rest or not all(map(system.is_plain_name, re.split(f"[{re.escape(system.SEPARATORS)}]", rest))):
        raise UsageError("must name a file inside the output folder, like {stem}_edges.{index}.{ext}")
    return template


@functools.lru_cache(maxsize=16)
def _parts(template: str) -> list[tuple[str, str, int]]:
    """Each stretch of plain text, with the field after it and that field's digits. The last has no field."""
    pieces = [*re.split(_FIELD, template), "", ""]
    return [
        (text, field, int(digits or 0))
        for text, field, digits in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]


@functools.lru_cache(maxsize=16)
def _fields_of(path: str) -> dict[str, str]:
    name = os.path.basename(path)
    return {"": "", "name": name, "stem": os.path.splitext(uncompressed_name(name))[0]}


def names_frames(template: str | None) -> bool:
    return template is not None and any(field == "frame" for _, field, _ in _parts(template))


def render(template: str, path: str, index: int | str, ext: str, frame: int | str = 0, frames: int = 1) -> str:
    """{name} is the input's file name, and {stem} that name without its extension."""
    fields: dict[str, int | str] = {**_fields_of(path), "ext": ext, "index": index, "frame": frame}
    usual_digits = {"index": 2, "frame": max(len(str(frames - 1)), 2)}
    return "".join(
        text + (value if isinstance(value := fields[field], str) else str(value).zfill(digits or usual_digits[field]))
        for text, field, digits in _parts(template)
    )
