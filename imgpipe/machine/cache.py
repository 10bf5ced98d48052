"""Holds the one cache of what is worked out before any pixel is: phases, strips, and each back end's programs."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Made = TypeVar("_Made")

# A size of picture takes about four entries. More would hold too many tables when no two strips are alike.
_MOST_KEPT = 768


@functools.lru_cache(maxsize=_MOST_KEPT)
def _made(make: Callable[..., Any], *arguments: Hashable) -> Any:
    return make(*arguments)


@functools.lru_cache(maxsize=_MOST_KEPT)
def small(make: Callable[..., _Made], *arguments: Hashable) -> _Made:
    """Gives `make(*arguments)`, and keeps it apart, where the plans of a batch's many sizes do not push it out.

    It is for results of a few kilobytes.
    """
    return make(*arguments)


def kept(make: Callable[_Arguments, _Made]) -> Callable[_Arguments, _Made]:
    """Has a function keep its results in the cache. They may depend only on its arguments, which are all positional."""
    return functools.update_wrapper(functools.partial(_made, make), make)


def forget() -> None:
    """Empties the cache."""
    _made.cache_clear()
    small.cache_clear()
