"""Names the borders. kernels/cuda/border.cuh and kernels/cpu/moves.h number them in the order of `MODES`."""

from imgpipe.messages.errors import UsageError, suggest

MODES = ("constant", "replicate", "reflect", "symmetric", "wrap")
ALIASES = {"zero": "constant", "edge": "replicate", "nearest": "replicate", "reflect101": "reflect", "circular": "wrap"}


def border_named(name: str, *, valid: bool) -> str:
    """Gives the canonical name of a border, or refuses the name. `valid` allows that border, as filters do."""
    known = [*MODES, "valid"] if valid else [*MODES]
    mode = ALIASES.get(name.lower(), name.lower())
    if mode == "mirror":
        raise UsageError("'mirror' differs between tools: use reflect (cb|abcd) or symmetric (ba|abcd)")
    if mode not in known:
        raise UsageError(f"unknown border {name!r}; {suggest(name, known)}")
    return mode
