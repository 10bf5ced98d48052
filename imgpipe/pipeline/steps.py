"""A step is a stage with checked options."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from imgpipe.errors import UsageError, naming, suggest
from imgpipe.io.taps import host_array, inline_matrix, names_file, read_taps
from imgpipe.stages import all_stages, kinds
from imgpipe.stages.declare import REQUIRED, Option, Stage


class OperandFile(NamedTuple):
    """Opened later, since a raw operand is read with the input's options."""

    path: str


class Step(NamedTuple):
    name: str
    options: dict[str, Any]
    alpha: str | None
    files: tuple[str, ...]
    """The kernel and operand files that it names."""

    @property
    def stage(self) -> Stage:
        return all_stages()[self.name]


def stage_named(name: str) -> Stage:
    stages = all_stages()
    if name.lower() not in stages:
        raise UsageError(f"unknown stage {name!r}; {suggest(name, sorted(stages))}")
    return stages[name.lower()]


def make_step(stage: Stage, given: Mapping[str, Any]) -> Step:
    """`given` maps parameter names to values as users give them; None is the default."""
    options: dict[str, Any] = {}
    files: list[str] = []
    for name, option in stage.options.items():
        value = given.get(name)
        if value is None:
            if option.default is REQUIRED:
                raise UsageError(f"{stage.name} needs {option.flag}, as in: {stage.name} {stage.example}")
            options[name] = option.default
        else:
            with naming(stage.name if option.kind is kinds.WIDTHS else f"{stage.name} {option.flag}"):
                options[name] = _parsed(option, value, files)
    alpha = options.pop("alpha")
    return Step(stage.name, options, alpha, tuple(files))


def _parsed(option: Option, value: Any, files: list[str]) -> Any:
    if option.kind in (kinds.KERNELS, kinds.TAP_ROWS):
        several = isinstance(value, list | tuple) and value and all(map(_is_whole_kernel(option), value))
        values = list(value) if several else [value]
        files += [os.fspath(each) for each in values if names_file(each)]
        return [read_taps(each, one_row=option.kind is kinds.TAP_ROWS) for each in values]
    if option.kind is not kinds.OPERAND:
        return option.kind.parse(value)
    if isinstance(value, str) and value.lower().lstrip("+-") in ("nan", "inf"):
        return kinds.number(value)
    if names_file(value):
        files.append(os.fspath(value))
        return OperandFile(os.fspath(value))
    if hasattr(value, "__dlpack__") and value.ndim:
        return value
    array = inline_matrix(value) if isinstance(value, str) else host_array(value)
    if array.size == 1:
        return kinds.number(array.item())
    return array[0] if isinstance(value, str) and len(array) == 1 else array


def _is_whole_kernel(option: Option) -> Any:
    """Tells a list of kernels from one kernel written as a list of rows."""
    axes = 1 if option.kind is kinds.TAP_ROWS else 2

    def test(item: Any) -> bool:
        return isinstance(item, str | os.PathLike) or (host_array(item).ndim == axes and (axes == 2 or len(item) > 1))

    return test
