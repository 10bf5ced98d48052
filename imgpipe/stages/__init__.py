"""Holds the stages and finds them by name. A module here declares its own with `@stage`, and `index` lists them."""

import functools
import importlib
import itertools
import os

from imgpipe.stages.index import STAGES_BY_MODULE
from imgpipe.toolkit.declare import DECLARED, Stage


@functools.cache
def all_stages() -> dict[str, Stage]:
    """Imports every module of this folder, and gives all stages by name."""
    # Not pkgutil: its import would add a few percent to every command.
    for file_name in sorted(os.listdir(__path__[0])):
        if file_name.endswith(".py") and not file_name.startswith(("_", ".")):
            importlib.import_module(f"{__name__}.{file_name[:-3]}")
    return DECLARED


def find_stage(name: str) -> Stage | None:
    """Gives the stage of this name, if there is one. It imports only that stage's module, if the index has it."""
    if name not in DECLARED:
        for module, names in STAGES_BY_MODULE.items():
            if name in names.split():
                importlib.import_module(f"{__name__}.{module}")
    return DECLARED.get(name) or all_stages().get(name)


def families() -> dict[str, list[Stage]]:
    """Gives the stages by the `FAMILY` of their module, which is their heading in the help. Both are sorted."""
    stages = sorted(all_stages().values(), key=lambda stage: (stage.family, stage.name))
    return {family: list(members) for family, members in itertools.groupby(stages, lambda stage: stage.family)}
