"""Exact, fast image filtering on the GPU or the CPU. Every stage is a function here; `Pipeline` chains them."""

__version__ = "0.4.0"


def __getattr__(name: str) -> object:
    # Lazy, since a warm call must not wait for NumPy.
    if name == "__all__" or not name.startswith("_"):
        from importlib import import_module
        from os import listdir

        # Asked whether `Pipeline` exists, Windows and macOS would find the folder `pipeline`.
        is_module = {name, f"{name}.py"} & set(listdir(__path__[0]))
        if not is_module and (found := import_module("imgpipe.api").public(name)):
            globals()[name] = found
    if name not in globals():
        raise AttributeError(f"module 'imgpipe' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))  # type: ignore[call-overload]
