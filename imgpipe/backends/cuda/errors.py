"""Defines the errors for the ways in which a GPU may fail."""

from imgpipe.messages.errors import DeviceError


class NoDevice(DeviceError):
    """The driver shows this process no GPU, which is often meant."""


class CannotRun(DeviceError):
    """The GPU has started, but cannot do some work that the CPU could."""


class OutOfMemory(CannotRun):
    """The GPU's memory has run out, or the host's that can be pinned for it."""

    def __str__(self) -> str:
        return "the GPU is out of memory; stop what else is using it, or use --device cpu"


class CannotCompile(CannotRun):
    """The GPU has started, but its compiler or a library is missing or fails. A `cause` in text is the message."""

    def __init__(self, cause: BaseException | str) -> None:
        remedy = "install NVRTC and its headers with pip install 'imgpipe[cuda13]' (or cuda12), or use --device cpu"
        super().__init__(cause if isinstance(cause, str) else f"the GPU cannot compile ({first_line(cause)}); {remedy}")


def first_line(error: BaseException) -> str:
    """Gives the first line of an error that says anything, cut to 120 characters."""
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)[:120]
