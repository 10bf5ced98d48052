"""Offers imgpipe to Python: `Pipeline`, and a function for each stage. docs/python.md is its manual."""

import builtins
import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from imgpipe.api.calls import DeviceCall, HostCall, is_on_gpu
from imgpipe.api.shaped import prepare
from imgpipe.formats.shared.kernel_files import is_masked_array
from imgpipe.graph.tables import Finding, finding_of
from imgpipe.machine.memory import asked, limited, size_named
from imgpipe.messages import errors, notes
from imgpipe.pipeline.make_step import make_step
from imgpipe.pipeline.steps import Step
from imgpipe.stages import all_stages, find_stage
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Stage

CALL_OPTIONS = ("layout", "out", "device", "out_dtype", "memory")
_REMEMBERED = 64
_LARGEST_KEY = 1 << 20


class Pipeline:
    """Runs a chain of stages, written as for `imgpipe run`, on arrays. Kernel files are read once, when it is made."""

    def __init__(self, chain: str) -> None:
        from imgpipe.pipeline.chain import parse_chain

        self._start(parse_chain(chain), chain)

    def _start(self, steps: list[Step], chain: str) -> None:
        """Sets up a new pipeline from its steps and the text that they came from."""
        self._steps, self._chain = steps, chain
        self._has_masked_operand = any(is_masked_array(value) for step in steps for value in step.values)
        self._calls: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"Pipeline({self._chain!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _pipeline_of, (self._steps, self._chain)

    def __call__(
        self,
        image: Any,
        *,
        layout: str | None = None,
        out: Any = None,
        device: str | None = None,
        out_dtype: Any = None,
        memory: str | int | None = None,
    ) -> Any:
        """Filters `image`, and gives the same kind of array. Several results stack on a new first axis."""
        if (size := size_named(memory)) is None:
            return self._called(image, layout, out, device, out_dtype)
        with limited(size):
            return self._called(image, layout, out, device, out_dtype)

    def _called(self, image: Any, layout: str | None, out: Any, device: str | None, out_dtype: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(image, torch.Tensor):
            from imgpipe.api.tensors import call_with_tensors

            return call_with_tensors(self._call_for, self._steps, image, layout, out, device, out_dtype)
        image = self._kind_for(image).adopt(image)
        return self._call_for(image, layout, device, out_dtype)(image, out)

    def _kind_for(self, image: Any) -> type[HostCall | DeviceCall]:
        """Chooses the class of call that suits an image: on a GPU, masked, or plain on the host."""
        if is_on_gpu(image):
            return DeviceCall
        if self._has_masked_operand or is_masked_array(image):
            from imgpipe.api.masked import MaskedCall

            return MaskedCall
        return HostCall

    def _call_for(
        self, image: Any, layout: str | None, device: str | None, out_dtype: Any, findings: tuple[Finding, ...] = ()
    ) -> Any:
        """Gives the call for arrays like this image, which is made once and then remembered.

        If a stage needs a finding of the pixels, that is computed first, and the call is one for that finding.
        """
        kind = HostCall if type(image) is np.ndarray else self._kind_for(image)
        key = image.shape, image.dtype, layout, device, out_dtype, asked(), kind.key(image), findings
        if (call := self._calls.get(key)) is None:
            call = _remember(self._calls, key, prepare(kind, self._steps, image, layout, device, out_dtype, findings))
        if call.composed.asker:
            return self._call_for(image, layout, device, out_dtype, (*findings, finding_of(call(image, None))))
        if call.composed.notes:
            notes.repeat(call.composed.notes)
        return call


def _remember(known: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    """Keeps a value and gives it. An lru_cache would not do, since its keys would hold on to the caller's arrays."""
    if len(known) >= _REMEMBERED:
        known.clear()
    known[key] = value
    return value


def _pipeline_of(steps: list[Step], chain: str) -> Pipeline:
    """Makes a pipeline from steps that are parsed already."""
    pipeline = object.__new__(Pipeline)
    pipeline._start(steps, chain)
    return pipeline


def _key(value: Any) -> Hashable:
    """Turns an option's value into a dictionary's key. Raises TypeError if it is too large, or could change unseen."""
    if value is None or isinstance(value, str | int | float | type | np.generic | np.dtype):
        return type(value), value, value == 0 and str(value)
    if type(value) is np.ndarray and value.nbytes <= _LARGEST_KEY:
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, dict) and not any(hasattr(each, "shape") for each in value.values()):
        return _key(tuple(value.items()))
    raise TypeError


def _step(stage: Stage, given: dict[str, Any]) -> Step:
    """Makes the step for a stage and its Python arguments, among which a text in brackets may be a branch."""
    types = (name for name, option in stage.options.items() if option.kind is kinds.TYPE)
    given = given | {name: kinds.from_numpy_spelling(given[name]) for name in types}
    if stage.takes_formula or not any(isinstance(value, str) and "(" in value for value in given.values()):
        return make_step(stage, given)
    from imgpipe.pipeline.chain import step_with_branches  # it imports Click

    return step_with_branches(stage, given)


def _stage_function(stage: Stage) -> Callable[..., Any]:
    """Builds a stage's Python function, with its signature and help.

    That remembers a pipeline for each set of options.
    """
    options = {option.python_name: option for option in stage.options.values()}
    positional = [name for name, option in options.items() if option.positional]
    remembered: dict[Hashable, Pipeline] = {}

    def function(
        image: Any,
        *args: Any,
        layout: str | None = None,
        out: Any = None,
        device: str | None = None,
        out_dtype: Any = None,
        memory: str | int | None = None,
        **given: Any,
    ) -> Any:
        try:
            key: Hashable = (_key(args), tuple(given), _key(tuple(given.values()))) if args or given else ()
        except TypeError:
            key = None
        pipeline = remembered.get(key)
        if pipeline is None:
            try:
                bound = signature.bind(image, *args, **given).arguments
            except TypeError as error:
                raise TypeError(f"{stage.name}(): {error}") from None
            step = _step(stage, {option.name: bound.get(name) for name, option in options.items()})
            pipeline = _pipeline_of([step], stage.name)
            # A file may change, and an operand array is read again by each call.
            if key is not None and not step.files and not step.holds_arrays:
                _remember(remembered, key, pipeline)
        return pipeline(image, layout=layout, out=out, device=device, out_dtype=out_dtype, memory=memory)

    parameter = inspect.Parameter
    signature = inspect.Signature(
        [parameter("image", parameter.POSITIONAL_OR_KEYWORD)]
        + [parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=options[name].default) for name in positional]
        + [
            parameter(name, parameter.KEYWORD_ONLY, default=each.default)
            for name, each in options.items()
            if not each.positional
        ]
        + [parameter(name, parameter.KEYWORD_ONLY, default=None) for name in CALL_OPTIONS]
    )
    function.__name__ = function.__qualname__ = stage.name
    function.__module__ = "imgpipe"
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__doc__ = "\n".join([stage.doc, "", *(f"{name}: {option.help}" for name, option in options.items())])
    return function


_CLASSES = {each.__name__: each for each in (Pipeline, errors.ImgpipeError, errors.DeviceError)}


@functools.cache
def public(name: str) -> object | None:
    """Gives what `imgpipe` offers under a name, if anything. A stage's function is made when it is first asked for."""
    if name == "__all__":
        # `from imgpipe import *` must not hide Python's own functions.
        return [each for each in (*sorted(all_stages()), *_CLASSES) if not hasattr(builtins, each)]
    if name in _CLASSES:
        return _CLASSES[name]
    stage = find_stage(name)
    return stage and _stage_function(stage)
