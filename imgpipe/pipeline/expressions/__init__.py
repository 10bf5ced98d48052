"""Reads expressions. Their text is parsed and unrolled once (`unrolling`), and applied to each input (`evaluation`)."""

import keyword
import os
from typing import Any

from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, naming
from imgpipe.pipeline.expressions.syntax import parse
from imgpipe.pipeline.expressions.unrolling import Unroller


def with_formula(options: dict[str, Any], files: list[str]) -> dict[str, Any]:
    """Gives the options of `expr`, with its text, file and settings as one `Formula`.

    The files that the formula reads are added to `files`.
    """
    others = dict(options)
    text, path, settings = others.pop("text", None), others.pop("file", None), others.pop("set_", {})
    if (text is None) == (path is None):
        raise UsageError("needs either a text or --file, as in: expr 'sqrt(v * white)'")
    if path is None and not isinstance(text, str):
        raise UsageError(f"an expression is text, not {type(text).__name__}")
    for name in settings:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"{name!r} cannot be a name; --set takes a word, like k=0.2")
    if path is None:
        return others | {"text": Unroller(parse(text), settings, folder="", files=files).formula()}
    files.append(path)
    with naming(path), open(path, encoding="utf-8-sig", errors="replace") as file:
        script = parse(file.read(limits.EXPRESSION_LENGTH + 1))
        return others | {"text": Unroller(script, settings, os.path.dirname(path), files).formula()}
