"""Writes JSON that holds a table, a few rows at a time, since all of them as Python's objects would fill the memory."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from imgpipe.backends.cpu.text import text_of
from imgpipe.graph.types import Array


def json_line(facts: Mapping[str, object]) -> Iterator[str]:
    """Gives one line of JSON, in pieces. A record array becomes a list, with an object for each row."""
    text = "{"
    for number, (name, value) in enumerate(facts.items()):
        text += f"{', ' if number else ''}{json.dumps(name)}: "
        if not isinstance(value, np.ndarray):
            text += json.dumps(value)
            continue
        text += "["
        for count, objects in enumerate(_objects(value)):
            if count:
                yield text
                text = ""
            text += objects.decode()
        text = text.removesuffix(", ") + "]"
    yield text + "}\n"


def _objects(records: Array) -> Iterator[bytes]:
    """Gives the rows, each with a comma after it. JSON has no NaN or infinity, so those become text."""
    first, *others = (f"{json.dumps(name)}: ".encode() for name in records.dtype.names or ())
    return text_of(records, [b"{" + first, *(b", " + each for each in others), b"}, "], quotes_non_finite=True)
