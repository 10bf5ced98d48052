"""Declares stages. Each is a typed function whose signature and docstring give its options and help."""

import enum
import functools
import inspect
import keyword
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Table
from imgpipe.toolkit import kinds
from imgpipe.toolkit.image import Image

# The default of an option that has to be given.
REQUIRED: Any = inspect.Parameter.empty
# As the target of a stage's table, this says that the table is the result.
IN_PLACE = ""

# The values of a stage's options, by the names of its parameters.
Given = Mapping[str, Any]


class Reads(enum.Enum):
    """Says which pixels a stage's result comes from, and so how to keep missing and hidden ones out of it."""

    PIXEL = enum.auto()
    """Only the pixel in its own place."""
    SAMPLES = enum.auto()
    """A pixel from another place, or a mean round that place. A stage that `copies_bits` reads this."""
    WINDOW = enum.auto()
    """Its neighbours. If it `averages`, or has the option `nan`, it can leave some out."""
    LIKENESS = enum.auto()
    """Its neighbours, by how alike they are. It gets the mean of the others in the place of a hole."""
    WHOLE = enum.auto()
    """Whole frames or stacks. It gets NaN in the place of a hole, and leaves that out."""
    NONZERO = enum.auto()
    """Only values that are not 0, as a sum does."""
    OWN = enum.auto()
    """The stage looks at the image's validity itself."""


class Effective(NamedTuple):
    """Marks an option that works only `when` others allow it. `otherwise` ends "--option has no effect".

    It `implies` a value of another option, if that was not given and this value makes it work.
    """

    when: Callable[[Given], bool]
    otherwise: str
    implies: tuple[str, Any] | None = None


class ForClasses(NamedTuple):
    """Marks an option that has this other default on an image of classes. A step has None if it was not given."""

    default: Any


class Option(NamedTuple):
    """Describes one option of a stage, as a parameter of its function declares it."""

    name: str
    kind: kinds.Kind
    default: Any
    help: str
    positional: bool = False
    effective: Effective | None = None
    for_classes: ForClasses | None = None

    @property
    def python_name(self) -> str:
        """Gives its name in the Python API: with no trailing underscore, unless it would then be a keyword."""
        plain = self.name.rstrip("_")
        return self.name if keyword.iskeyword(plain) else plain

    @property
    def flag(self) -> str:
        """Gives its name on the command line, such as --out-size."""
        return "--" + self.name.rstrip("_").replace("_", "-")


class Stage:
    """Holds a declared stage: the function that builds it, its options and these traits.

    `example`, `example_input`: arguments for the help, and the name of a file that suits them.
    `keeps`: what it leaves true, perhaps depending on its options. Metadata that needs more is left out.
    `gives`: what its result holds, perhaps depending on its input and options. None is for a filter, whose result
    holds what its input did.
    `reads`: which pixels each of its results comes from, perhaps depending on its input and options.
    `alpha`: what it does with an alpha channel by default.
    `copies_bits`: it only moves values, so it takes any type, and alpha moves along by itself.
    `averages`: for a weighted sum of neighbours, whether these options make it an average; None if they make it
    no such sum.
    `saturates`: it holds values to a type's range, as the output would.
    `prints`: with no -o, it writes numbers.
    `table`: it sets `Image.table`. That goes to the file in its option of this name, or with IN_PLACE is the result.
    `saves`: it sets `Image.used_psf`. That goes to the file in its option of this name.
    `finds`: a small table of the pixels on which the shape of its result depends, or None if it needs none with these
    options. That is computed first, and the stage gets its rows as `Image.finding`.
    `takes_cells`: as a chain's first stage, it takes a stack of unlike files, each in a cell. See `Image.extents`.
    `explains`: a line for --explain that the graph cannot give.
    """

    def __init__(
        self,
        build: Callable[..., Image],
        example: str,
        *,
        example_input: str = "photo.png",
        keeps: Keeps | Callable[[Given], Keeps] = Keeps.NOTHING,
        gives: Content | Callable[[Image, Given], Content | None] | None = None,
        reads: Reads | Callable[[Image, Given], Reads] = Reads.WINDOW,
        alpha: str = "keep",
        copies_bits: bool | Callable[[Given], bool] = False,
        averages: Callable[[Given], bool | None] | None = None,
        saturates: bool = False,
        prints: bool = False,
        table: str | None = None,
        saves: str | None = None,
        finds: Callable[[Image, Given], Table | None] | None = None,
        takes_cells: bool = False,
        explains: Callable[[Image, Given], str] | None = None,
    ) -> None:
        self.build, self.example, self.example_input = build, example, example_input
        self.name = build.__name__.rstrip("_")
        self.doc = inspect.cleandoc(build.__doc__ or "")
        self.alpha, self._copies_bits, self.averages = alpha, copies_bits, averages
        self.saturates, self.prints, self.explains = saturates, prints, explains
        self._keeps, self._gives, self.table, self.saves = keeps, gives, table, saves
        self._reads, self.finds, self.takes_cells = reads, finds, takes_cells

    def keeps(self, given: Given) -> Keeps:
        return self._keeps if isinstance(self._keeps, Keeps) else self._keeps(given)

    def gives(self, image: Image, given: Given) -> Content | None:
        return self._gives(image, given) if callable(self._gives) else self._gives

    def reads(self, image: Image, given: Given) -> Reads:
        if self.copies_bits(given):
            return Reads.SAMPLES
        return self._reads(image, given) if callable(self._reads) else self._reads

    def copies_bits(self, given: Given) -> bool:
        return self._copies_bits if isinstance(self._copies_bits, bool) else self._copies_bits(given)

    def has_limit(self, given: Given) -> bool:
        """Tells whether a stage that keeps the scale of values is given a limit or an operand to hold them to."""
        return any(given.get(name) is not None for name in ("min_", "max_", "with_"))

    @property
    def family(self) -> str:
        """Gives the heading under which the help lists the stage. That is the FAMILY of its module."""
        return getattr(inspect.getmodule(self.build), "FAMILY", "Other stages")

    @property
    def size_flag(self) -> str | None:
        """Gives the flag of the option that sets how far the stage reaches, if it has one."""
        return next((self.options[name].flag for name in ("window", "sigma") if name in self.options), None)

    @property
    def takes_formula(self) -> bool:
        return any(option.kind is kinds.FORMULA for option in self.options.values())

    @functools.cached_property
    def options(self) -> dict[str, Option]:
        """Gives the function's own options by name, and `alpha`, which every stage has."""
        _, *parameters = inspect.signature(self.build).parameters.values()
        alpha = Option("alpha", kinds.ALPHA, None, f"What happens to a picture's alpha channel. Default: {self.alpha}.")
        return {option.name: option for option in (*map(_option, parameters), alpha)}


def _option(parameter: inspect.Parameter) -> Option:
    """Reads an option from the annotation of a stage's parameter."""
    annotation, *marks = get_args(parameter.annotation)
    text = next(mark for mark in marks if isinstance(mark, str))
    if get_origin(annotation) in (Union, UnionType):
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    kind = next((mark for mark in marks if isinstance(mark, kinds.Kind)), None)
    if kind is None:
        kind = kinds.choice(*get_args(annotation)) if get_origin(annotation) is Literal else kinds.BY_TYPE[annotation]
    effective = next((mark for mark in marks if isinstance(mark, Effective)), None)
    for_classes = next((mark for mark in marks if isinstance(mark, ForClasses)), None)
    is_positional = parameter.kind != parameter.KEYWORD_ONLY
    return Option(parameter.name, kind, parameter.default, text, is_positional, effective, for_classes)


DECLARED: dict[str, Stage] = {}

_Build = TypeVar("_Build", bound=Callable[..., Image])


def stage(example: str = "", **traits: Any) -> Callable[[_Build], _Build]:
    """Declares a `Stage`. Each parameter after the image is `Annotated[type, any Kind, any marks, "help"]`."""

    def declare(build: _Build) -> _Build:
        declared = Stage(build, example, **traits)
        DECLARED[declared.name] = declared
        return build

    return declare
