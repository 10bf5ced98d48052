"""Compiles the CPU's library into the wheel, or into the checkout for an editable install.

With IMGPIPE_TARGET set to one of the `TARGETS` of imgpipe/backends/cpu/build.py, Zig builds the wheel for that.
"""

import os
import runpy
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = runpy.run_path(os.path.join(os.path.dirname(__file__), "imgpipe", "backends", "cpu", "build.py"))
_TARGET = os.environ.get("IMGPIPE_TARGET")


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return ["ziglang>=0.13"] if _TARGET or not _BUILD["system_compiler"]() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources, levels = os.path.join(self.root, "kernels", "cpu"), _BUILD["levels"](_TARGET)
        stale = [level for level in levels if _TARGET or _BUILD["is_stale"](sources, level)]
        if version == "editable":
            _BUILD["build"](sources, stale)
            return
        self._folder = tempfile.TemporaryDirectory()
        _BUILD["build"](sources, stale, self._folder.name, _TARGET)
        for level in levels:
            library = _BUILD["library"](level, self._folder.name) if level in stale else _BUILD["library"](level)
            build_data["force_include"][library] = os.path.relpath(_BUILD["library"](level), self.root)
        # The library is loaded with ctypes, so it suits any Python.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_TARGET or _BUILD['own_platform']()}"
