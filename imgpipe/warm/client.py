"""Hands a call to a warm worker. `socket` alone would double the start-up, so this uses the module beneath it."""

import _socket
import os
import sys

from imgpipe import warm

# These mean something only in this very process.
_OWN_PATHS = ("/dev/fd/", "/proc/self/")


def hand_over(address: str, arguments: list[str]) -> int | None:
    """Has a warm worker run the call, and gives its exit status, or None if it has not started and should run here."""
    if arguments[:1] == ["warm"] or any(path in argument for argument in arguments for path in _OWN_PATHS):
        return None
    mask = os.umask(0)
    os.umask(mask)
    fields = [os.fsencode(field) for field in (warm.__path__[0], str(mask), str(len(arguments)), *arguments)]
    request = b"".join(field + b"\0" for field in (*fields, *(b"=".join(pair) for pair in os.environb.items())))
    try:
        if os.stat(address).st_uid != os.getuid():
            return None
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        connection.connect(warm.through(os.open(os.path.dirname(address), os.O_PATH)))
        folder = os.open(".", os.O_PATH)
        rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in (0, 1, 2, folder))
        connection.sendmsg(
            [len(request).to_bytes(warm.LENGTH_BYTES)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
        )
        connection.sendall(request)
        if connection.recv(1) != warm.STARTED:
            return None
    except OSError:
        return None
    except KeyboardInterrupt:
        return 130
    try:
        try:
            answer = connection.recv(1)
        except KeyboardInterrupt:
            connection.send(b"\3")
            connection.recv(1)
            return 130
    except KeyboardInterrupt:
        return 130
    except OSError:
        answer = b""
    if not answer:
        os.write(2, b"imgpipe: the warm worker died during this call; run it again\n")
    return answer[0] if answer else 1
