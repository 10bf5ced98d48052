"""Compiles the CPU's library into the wheel, or into the checkout for an editable install."""

import os
import runpy
import shutil
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = runpy.run_path(os.path.join(os.path.dirname(__file__), "imgpipe", "backends", "cpu", "build.py"))


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return [] if _BUILD["system_compiler"]() else ["ziglang>=0.13"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources, levels = os.path.join(self.root, "kernels", "cpu"), _BUILD["levels"]()
        stale = [level for level in levels if _BUILD["is_stale"](sources, level)]
        if version == "editable":
            _BUILD["build"](sources, stale)
            return
        self._folder = tempfile.TemporaryDirectory()
        _BUILD["build"](sources, stale, self._folder.name)
        for level in set(levels) - set(stale):
            shutil.copy(_BUILD["library"](level), self._folder.name)
        build_data["force_include"][self._folder.name] = os.path.relpath(_BUILD["LIBRARIES"], self.root)
        # The library is loaded with ctypes, so it suits any Python.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
