"""Checks and fills in the templates for output names, by plain substitution. Nothing is evaluated."""

import functools
import os
import re

from imgpipe.formats.shared.base import uncompressed_name
from imgpipe.machine import system
from imgpipe.messages.errors import UsageError, suggest

# The templates for outputs that the user has not named. Raw outputs, which are pixels with no header, get SINGLE, or in
# a batch BATCH. Other formats get PLAIN, or BATCH if an input's outputs are numbered.
SINGLE = "filter.{index}.{ext}"
PLAIN = "{stem}.{ext}"
BATCH = "{stem}_filter.{index}.{ext}"
_FIELDS = ["stem", "name", "parent", "index", "frame", "ext"]
_FIELD = r"\{(stem|name|parent|ext|index|frame)(?:(?:(?<=index)|(?<=frame)):0?([1-9])d?)?\}"
# The start of a field, which may be misspelt after that.
_FIELD_START = r"\{(?:stem|name|parent|ext|index|frame)(?:s?\}|:)"
# How ffmpeg and Python number files. The %20 of "a%20dog.png" is no such thing.
_FOREIGN_NUMBER = r"%(?:0?[1-9])?d(?![a-zA-Z0-9])|\{[0intz]?(?::\d+d?)?\}"


def _refuse_foreign_numbering(name: str) -> None:
    """Refuses a number in another tool's style, such as %04d, and shows the name with {frame} in its place."""
    if found := re.search(_FOREIGN_NUMBER, name):
        digits = re.search("[1-9]", found[0])
        field = f"{{frame:0{digits[0]}}}" if digits else "{frame}"
        meant = name.replace(found[0], field)
        raise UsageError(f"{found[0]} numbers nothing here; {{frame}} gives each frame a file, as in {meant}")


def split_target(target: str) -> tuple[str, str | None]:
    """Splits what -o names into a folder and a template, if it has fields. A folder that exists may have any name."""
    if "{" not in target and "%" not in target:
        return target, None
    for component in re.finditer(f"[^{re.escape(system.SEPARATORS)}]+", target):
        if os.path.isdir(target[: component.end()]):
            continue
        folder, rest = target[: component.start()] or os.curdir + os.sep, target[component.start() :]
        _refuse_foreign_numbering(rest)
        if re.search(_FIELD_START, component[0]):
            return folder, rest
    return target, None


def check_template(template: str) -> str:
    """Refuses a template with an unknown field, or one that leads out of the folder. Gives the template back."""
    _refuse_foreign_numbering(template)
    rest = re.sub(_FIELD, "x", template)
    if unknown := re.search(r"\{([^{}]*)\}", rest):
        raise UsageError(f"{unknown[0]} is not a field; {suggest(unknown[1], _FIELDS)}")
    if "{" in rest or "}" in rest:
        raise UsageError("has a brace without its partner; fields look like {stem}")
    if "\0" in rest or not all(map(system.is_plain_name, re.split(f"[{re.escape(system.SEPARATORS)}]", rest))):
        raise UsageError("must name a file inside the output folder, like {stem}_edges.{index}.{ext}")
    return template


@functools.lru_cache(maxsize=16)
def _stretches(template: str) -> list[tuple[str, str, int]]:
    """Splits a template into stretches of plain text, each with the field after it and that field's digits.

    The last stretch has no field.
    """
    pieces = [*re.split(_FIELD, template), "", ""]
    return [
        (text, field, int(digits or 0))
        for text, field, digits in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]


@functools.lru_cache(maxsize=16)
def _fields_of(path: str) -> dict[str, str]:
    """Gives the values of the fields that follow from a file's name. "" is for the last stretch, which has none."""
    name = os.path.basename(path)
    return {"": "", "name": name, "stem": os.path.splitext(uncompressed_name(name))[0]}


def split_extension(path: str) -> tuple[str, str]:
    """Splits a path from its whole extension, as spelt: `a` and `ome.TIF`, or `sky` and `fits` for sky.fits.gz."""
    rest, dot_ext = os.path.splitext(uncompressed_name(path))
    if dot_ext.lower() in (".tif", ".tiff", ".zarr") and os.path.splitext(rest)[1].lower() == ".ome":
        return rest[:-4], rest[-3:] + dot_ext
    return rest, dot_ext[1:]


def ending(path: str) -> str:
    """Gives what may be the extensions of a name, such as `ome.tif` or `fits.gz`.

    Numbers among them are left blank, so that a.001.tif and a.002.tif count as one kind of name.
    """
    return ".".join("" if suffix.isdigit() else suffix for suffix in os.path.basename(path).split(".")[1:][-3:])


def usual(batch: bool) -> str:
    """Gives the template of raw outputs that the user has not named."""
    return BATCH if batch else SINGLE


def not_raw(template: str, *, is_numbered: bool) -> str:
    """Replaces the `usual` end of a template, which is for raw outputs, by the one for all other formats."""
    return template.removesuffix(BATCH).removesuffix(SINGLE) + (BATCH if is_numbered else PLAIN)


def after_input(stem: str, index: int | None, ext: str) -> str:
    """Gives the usual name of an output that is not raw. `index` is None for an input's only output."""
    return (PLAIN if index is None else BATCH).format(stem=stem, index=f"{index or 0:02}", ext=ext)


def names_frames(template: str | None) -> bool:
    """Tells whether a template has {frame}, which gives each frame files of its own."""
    return template is not None and any(field == "frame" for _, field, _ in _stretches(template))


def count_numbers(template: str) -> int:
    """Counts the fields that stand for a number."""
    return sum(field in ("index", "frame") for _, field, _ in _stretches(template))


def render(template: str, path: str, index: int | str, ext: str, frame: int | str = 0, frames: int = 1) -> str:
    """Fills in a template: {name} is the input's name, {stem} that less its extension, and {parent} its folder's."""
    fields: dict[str, int | str] = {**_fields_of(path), "ext": ext, "index": index, "frame": frame}
    if "{parent}" in template:
        fields["parent"] = os.path.basename(os.path.dirname(os.path.abspath(path))) or "root"
    name = ""
    for text, field, digits in _stretches(template):
        if not isinstance(value := fields[field], str):
            value = str(value).zfill(digits or max(len(str(frames - 1)) if field == "frame" else 0, 2))
        name += text + value
    return name
