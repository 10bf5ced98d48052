"""Times the heavy filters in memory, beside their peers: python -m benchmarks.heavy cpu|gpu [FOLDER] [PATTERN]

With a PATTERN, only the rows whose names match it are timed, and the others stay.
"""

import importlib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

SOBEL_X = "v[-1, -1] + 2 * v[-1, 0] + v[-1, 1] - v[1, -1] - 2 * v[1, 0] - v[1, 1]"


class Timed(NamedTuple):
    """The milliseconds of a result that has been checked, and those of its peers."""

    ms: float
    peers: dict[str, float]


Rows = dict[str, Callable[[], Timed]]


def main(device: str, folder: str = "benchmarks/results", pattern: str = "") -> None:
    cases: Any = importlib.import_module(f"benchmarks.heavy_{device}")
    target = Path(folder) / f"heavy-{device}.json"
    rows = json.loads(target.read_text())["rows"] if pattern and target.exists() else {}
    for name, measure in cases.ROWS.items():
        if re.search(pattern, name):
            rows[name] = measure()._asdict()
            print(name, rows[name], flush=True)
            in_order = {name: rows[name] for name in cases.ROWS if name in rows}
            target.write_text(json.dumps({"machine": cases.machine(), "rows": in_order}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
