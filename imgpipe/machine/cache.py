"""The one cache of what is worked out before any pixel is: phases, strips, and each back end's programs."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Plan = TypeVar("_Plan")

# A size of picture takes about four entries. More would hold too many tables when no two strips are alike.
_MOST_KEPT = 768


@functools.lru_cache(maxsize=_MOST_KEPT)
def _made(make: Callable[..., Any], *arguments: Hashable) -> Any:
    return make(*arguments)


@functools.lru_cache(maxsize=_MOST_KEPT)
def small(make: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
    """Keeps a result of a few kilobytes apart, where the plans of a batch's many sizes do not push it out."""
    return make(*arguments)


def kept(make: Callable[_Arguments, _Plan]) -> Callable[_Arguments, _Plan]:
    """For a function whose result depends only on its arguments, which are all positional."""
    return functools.update_wrapper(functools.partial(_made, make), make)


def forget() -> None:
    _made.cache_clear()
    small.cache_clear()
