"""How a stage is declared: a typed function whose signature and docstring give its options and help."""

import functools
import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from imgpipe.stages import kinds
from imgpipe.stages.image import Image

REQUIRED: Any = inspect.Parameter.empty


class Option(NamedTuple):
    name: str
    kind: kinds.Kind
    default: Any
    help: str
    positional: bool

    @property
    def flag(self) -> str:
        return "--" + self.name.rstrip("_").replace("_", "-")


class Stage:
    """A declared stage. `alpha` is what it does with an alpha channel by default."""

    def __init__(self, build: Callable[..., Image], example: str, alpha: str, prints: bool) -> None:
        self.build = build
        self.name = build.__name__.rstrip("_")
        self.doc = inspect.cleandoc(build.__doc__ or "")
        self.example = example
        self.alpha = alpha
        self.prints = prints

    @functools.cached_property
    def options(self) -> dict[str, Option]:
        """The function's own options, and `alpha`, which every stage has."""
        declared = [
            _option(parameter)
            for parameter in inspect.signature(self.build).parameters.values()
            if parameter.name != "image"
        ]
        alpha_help = f"What happens to a picture's alpha channel. Default: {self.alpha}."
        return {option.name: option for option in (*declared, Option("alpha", kinds.ALPHA, None, alpha_help, False))}


def _option(parameter: inspect.Parameter) -> Option:
    annotation, *notes = get_args(parameter.annotation)
    if get_origin(annotation) in (Union, UnionType):
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    kind = next((note for note in notes if isinstance(note, kinds.Kind)), None)
    if kind is None:
        kind = kinds.choice(*get_args(annotation)) if get_origin(annotation) is Literal else kinds.BY_TYPE[annotation]
    return Option(parameter.name, kind, parameter.default, notes[-1], parameter.kind != parameter.KEYWORD_ONLY)


DECLARED: dict[str, Stage] = {}

_Build = TypeVar("_Build", bound=Callable[..., Image])


def stage(example: str = "", *, alpha: str = "keep", prints: bool = False) -> Callable[[_Build], _Build]:
    """Declares a stage. Each parameter after `image` is `Annotated[type, optional kind, "help"]`.

    `example` holds arguments for the help. A stage that `prints` writes numbers when it has no -o.
    """

    def declare(build: _Build) -> _Build:
        declared = Stage(build, example, alpha, prints)
        DECLARED[declared.name] = declared
        return build

    return declare
