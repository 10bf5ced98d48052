"""Mapping a file disturbs no other thread's reads and writes, though on Windows it moves the file's position."""

import mmap
import os
import threading

import numpy as np

from imgpipe.storage.files import File


def test_a_write_that_is_under_way_keeps_its_place(monkeypatch):
    real_mmap = mmap.mmap

    def as_on_windows(descriptor, *arguments, **options):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return real_mmap(descriptor, *arguments, **options)

    class Interrupted:
        """Is a stream whose file another thread tries to map just before each write."""

        def __init__(self, stream):
            self.tell, self.seek, self.fileno, self._write = stream.tell, stream.seek, stream.fileno, stream.write

        def write(self, data):
            mapping.start()
            mapping.join(0.05)
            return self._write(data)

    monkeypatch.setattr(mmap, "mmap", as_on_windows)
    monkeypatch.setattr("imgpipe.machine.system._IS_WINDOWS", True)
    monkeypatch.delattr(os, "preadv", raising=False)
    with open("a.bin", "w+b", buffering=0) as stream:
        stream.write(b"abcd")
        file = File(Interrupted(stream), "a.bin")
        mapping = threading.Thread(target=lambda: file.mapped(0, 4).close())
        file.write_at(2, np.frombuffer(b"XY", np.uint8))
        mapping.join()
        stream.seek(0)
        assert stream.read() == b"abXY"
