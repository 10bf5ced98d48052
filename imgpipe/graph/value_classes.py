"""Makes small classes that compare by their fields, and are no tuples."""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True)
def value_class(cls: type[_Class]) -> type[_Class]:
    """Makes a dataclass that only mypy holds frozen. A frozen one would compile six methods at each start."""
    for name, method in {"__eq__": _equals, "__hash__": _hash, "__repr__": _as_text}.items():
        setattr(cls, name, method)
    return dataclass(eq=False, repr=False)(cls)


def _equals(own: Any, other: object) -> Any:
    return vars(own) == vars(other) if type(other) is type(own) else NotImplemented


def _hash(own: Any) -> int:
    return hash(tuple(vars(own).values()))


def _as_text(own: Any) -> str:
    return f"{type(own).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(own).items())})"
