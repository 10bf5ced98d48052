"""Defines a step, which is a stage with checked options, and parses those options."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from imgpipe.formats.shared.base import extension
from imgpipe.formats.shared.kernel_files import host_array, inline_matrix, names_file, read_taps
from imgpipe.messages import notes
from imgpipe.messages.errors import UsageError, naming
from imgpipe.messages.notes import Note
from imgpipe.pipeline.psfs import read_psf
from imgpipe.stages import all_stages, find_stage
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import IN_PLACE, REQUIRED, Option, Stage


class OperandFile(NamedTuple):
    """Names the file of an operand. It is opened later, since a raw operand is read with the input's options."""

    path: str


class Branch(NamedTuple):
    """Holds an operand that is a chain. It runs on its stage's input, or from `start`, which is INPUT or a file."""

    start: str | OperandFile | None
    steps: tuple["Step", ...]


# The word by which a branch starts from the input of the whole chain.
INPUT = "input"


class Formula(NamedTuple):
    """Holds an unrolled expression. Its instructions refer to the `parsed` operands and options by their numbers."""

    instructions: tuple[Any, ...]
    parsed: tuple[Any, ...]


class Step(NamedTuple):
    """Holds a stage's name and its checked options, with the defaults filled in."""

    name: str
    options: dict[str, Any]
    alpha: str | None
    """The policy that --alpha asked for, if any."""
    files: tuple[str, ...]
    """The kernel and operand files that it names."""
    notes: tuple[Note, ...] = ()
    """The notes that reading its options gave. They are repeated whenever it is applied."""

    @property
    def stage(self) -> Stage:
        return stage_named(self.name)

    @property
    def values(self) -> list[Any]:
        """Gives the values of its options, and of the stages and operands in any formula."""
        formulas = [value for value in self.options.values() if isinstance(value, Formula)]
        return [*self.options.values(), *(value for formula in formulas for value in formula.parsed)]

    @property
    def operand_files(self) -> list[str]:
        """Gives the paths of its operands, with those of its branches and of any formula."""
        starts = [*self.values, *(branch.start for branch in self.branches)]
        inner = [path for branch in self.branches for step in branch.steps for path in step.operand_files]
        return [value.path for value in starts if isinstance(value, OperandFile)] + inner

    @property
    def table_target(self) -> str | None:
        """Gives the file to which its table goes; IN_PLACE if the table is the result; None if there is none."""
        option = self.stage.table
        target: str | None = self.options.get(option) if option else option
        return target

    @property
    def branches(self) -> list[Branch]:
        return [value for value in self.options.values() if isinstance(value, Branch)]

    @property
    def copies_bits(self) -> bool:
        return self.stage.copies_bits(self.options)

    @property
    def has_formula(self) -> bool:
        """Tells whether it, or a step of its branches, is an expression."""
        return self.stage.takes_formula or any(step.has_formula for branch in self.branches for step in branch.steps)

    @property
    def length(self) -> int:
        """Gives the number of stages, with those of its branches."""
        return 1 + sum(step.length for branch in self.branches for step in branch.steps)

    @property
    def holds_arrays(self) -> bool:
        """Tells whether an operand is the caller's own array, which each call reads again."""
        return any(
            hasattr(self.options[name], "shape")
            for name, option in self.stage.options.items()
            if option.kind.is_operand
        )

    def with_paths(self, moved: Callable[[str], str]) -> "Step":
        """Gives the same step with `moved` applied to the path of each file that it names."""

        def operand(value: Any) -> Any:
            if isinstance(value, Branch):
                return Branch(operand(value.start), tuple(step.with_paths(moved) for step in value.steps))
            if isinstance(value, Formula):
                return value._replace(parsed=tuple(map(operand, value.parsed)))
            return OperandFile(moved(value.path)) if isinstance(value, OperandFile) else value

        options = {name: operand(value) for name, value in self.options.items()}
        return self._replace(options=options, files=tuple(map(moved, self.files)))


def _side_output(steps: Sequence[Step], target_of: Callable[[Step], str | None], what: str) -> str | None:
    """Gives where a chain sends `what` it makes beside the image, if anywhere. Only one stage may make that."""
    found = [target for step in steps if (target := target_of(step)) is not None]
    in_branches = [_side_output(branch.steps, target_of, what) for step in steps for branch in step.branches]
    if len(found) > 1 or any(target is not None for target in in_branches):
        raise UsageError(f"a chain can give one {what}, and a branch none; run those stages apart")
    return found[0] if found else None


def table_target(steps: Sequence[Step]) -> str | None:
    """Gives the file to which a chain's table goes; IN_PLACE if the table is the result; None if there is none."""
    target = _side_output(steps, lambda step: step.table_target, "table")
    if early := next((step for step in steps[:-1] if step.table_target == IN_PLACE), None):
        raise UsageError(f"{early.name} gives a table, which no stage can take; put it last")
    return target


def psf_target(steps: Sequence[Step]) -> str | None:
    """Gives the file to which a chain saves its PSF, if any."""
    target = _side_output(steps, lambda step: step.stage.saves and step.options[step.stage.saves], "PSF")
    if target and extension(target) not in ("tif", "tiff", "npy"):
        raise UsageError(f"--save-psf writes a .tif or a .npy, not {target}")
    return target


def stage_named(name: str) -> Stage:
    """Gives the stage of this name, in either case. An unknown name is refused, with a suggestion."""
    if (stage := find_stage(name.lower())) is None:
        from imgpipe.pipeline.synonyms import suggest_stage

        raise UsageError(f"unknown stage {name!r}; {suggest_stage(name, sorted(all_stages()))}")
    return stage


def checked_step(stage: Stage, parsed: Mapping[str, Any]) -> Step:
    """Makes a step of parsed options: it adds the defaults, and what the given options imply.

    It refuses a step that lacks a required option, and gives a note for any option that has no effect.
    """
    options = {
        name: parsed.get(name, None if option.for_classes else option.default) for name, option in stage.options.items()
    }
    for name, option in stage.options.items():
        if options[name] is REQUIRED:
            missing = option.kind.metavar if option.kind.bare else option.flag
            raise UsageError(f"{stage.name} needs {missing}, as in: {stage.name} {stage.example}")
    for name, option in stage.options.items():
        is_given = name in parsed and options[name] is not False
        if not is_given or not option.effective or option.effective.when(options):
            continue
        when, otherwise, implies = option.effective
        if implies and implies[0] not in parsed and when(options | dict([implies])):
            options.update([implies])
        else:
            notes.ignored(f"{stage.name} {option.flag}", otherwise)
    alpha = options.pop("alpha")
    return Step(stage.name, options, alpha, files=())


def parsed_option(stage: Stage, option: Option, value: Any, files: list[str]) -> Any:
    """Checks an option's value, and reads any kernel, PSF or table. The files that it names are added to `files`."""
    with naming(stage.name if option.kind.bare else f"{stage.name} {option.flag}"):
        if option.kind is kinds.KERNELS or option.kind is kinds.TAP_ROWS:
            several = isinstance(value, list | tuple) and value and all(map(_is_whole_kernel(option), value))
            values = list(value) if several else [value]
            files += [os.fspath(each) for each in values if names_file(each)]
            return [read_taps(each, one_row=option.kind is kinds.TAP_ROWS) for each in values]
        if option.kind is kinds.BIAS and names_file(value):
            files.append(os.fspath(value))
            value = read_taps(value, one_row=True).tolist()
        if option.kind is kinds.PSF or option.kind is kinds.MATRIX:
            files += [os.fspath(value)] if names_file(value) else []
            return read_psf(value) if option.kind is kinds.PSF else read_taps(value, one_row=False)
        if option.kind is kinds.TABLE:
            from imgpipe.formats.text.columns import read_columns
            from imgpipe.stages.methods.frame_moves import NAMES

            files.append(path := option.kind.parse(value))
            return read_columns(path, NAMES)
        if option.kind.is_operand and isinstance(value, str) and value.lower() in option.kind.choices:
            return value.lower()
        return parsed_operand(value, files) if option.kind.is_operand else option.kind.parse(value)


def parsed_operand(value: Any, files: list[str]) -> Any:
    """Reads an operand as a branch, a number, a file or an array. The files that it names are added to `files`."""
    if isinstance(value, Branch):
        files += [value.start.path] if isinstance(value.start, OperandFile) else []
        files += [path for step in value.steps for path in step.files]
        return value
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
    """Makes a test of a list's items, which tells a list of kernels from one kernel written as a list of rows."""
    axes = 1 if option.kind is kinds.TAP_ROWS else 2

    def test(item: Any) -> bool:
        return isinstance(item, str | os.PathLike) or (host_array(item).ndim == axes and (axes == 2 or len(item) > 1))

    return test
