"""Makes sure that files are on the disk, so that a power cut cannot take their bytes."""

import contextlib
import os
from collections.abc import Sequence

from imgpipe.machine import system
from imgpipe.storage.files import files_under, named_errors

_OPEN_AT_ONCE = 64


def sync(paths: Sequence[str]) -> None:
    """Syncs files, and folders with all that is in them. The disk gets many at once, which is far quicker."""
    folders = [path for path in paths if os.path.isdir(path)]
    files = [file for path in paths for file in (files_under(path) if path in folders else [path])]
    for start in range(0, len(files), _OPEN_AT_ONCE):
        _sync_together(files[start : start + _OPEN_AT_ONCE])
    for folder in folders if system.SYNCS_FOLDERS else ():
        for inner, _, _ in os.walk(folder):
            _sync_together([inner])


def _sync_together(paths: Sequence[str]) -> None:
    """Starts writing all these files out, and only then waits for each."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for path in paths:
            descriptors.append(descriptor := os.open(path, system.TO_SYNC))
            stack.callback(os.close, descriptor)
        for waits in (False, True) if len(paths) > 1 else ():
            for path, descriptor in zip(paths, descriptors, strict=True):
                with named_errors(path):
                    system.write_out(descriptor, waits=waits)
        for path, descriptor in zip(paths, descriptors, strict=True):
            with named_errors(path):
                system.sync(descriptor)
