"""Spares calls their start-up. A supervisor forks workers, and each runs one call at a time in its caller's place.

A request is its length in 8 bytes, sent with the descriptors of stdin, stdout, stderr and the current folder, and then
fields that end in NUL: the package's folder, the umask, the number of arguments, the arguments and the environment.
The worker answers STARTED and later the exit status, one byte each, or it hangs up and the caller runs by itself.
Anything more from the caller, or its death, interrupts the call.
"""

VARIABLE = "IMGPIPE_WARM"
STARTED = b"S"
LENGTH_BYTES = 8
DESCRIPTORS = 4


def through(folder: int) -> str:
    """Gives the socket's address by way of a descriptor of its folder, since an address holds only 107 bytes."""
    return f"/proc/self/fd/{folder}/socket"
