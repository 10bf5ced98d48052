"""The stages. Any module here may declare some with `@stage`, and `index` says which does."""

import functools
import importlib
import itertools
import os

from imgpipe.stages.index import STAGES_BY_MODULE
from imgpipe.toolkit.declare import DECLARED, Stage


@functools.cache
def all_stages() -> dict[str, Stage]:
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
    stages = sorted(all_stages().values(), key=lambda stage: (stage.family, stage.name))
    return {family: list(members) for family, members in itertools.groupby(stages, lambda stage: stage.family)}
