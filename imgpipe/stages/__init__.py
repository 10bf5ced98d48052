"""The stages. Any module here may declare some with `@stage`; nothing else needs to know of them."""

import functools
import importlib
import itertools
import os

from imgpipe.stages.declare import DECLARED, Stage


@functools.cache
def all_stages() -> dict[str, Stage]:
    # Not pkgutil: its import would add a few percent to every command.
    for file_name in sorted(os.listdir(__path__[0])):
        if file_name.endswith(".py") and not file_name.startswith(("_", ".")):
            importlib.import_module(f"{__name__}.{file_name[:-3]}")
    return DECLARED


def families() -> dict[str, list[Stage]]:
    stages = sorted(all_stages().values(), key=lambda stage: (stage.family, stage.name))
    return {family: list(members) for family, members in itertools.groupby(stages, lambda stage: stage.family)}
