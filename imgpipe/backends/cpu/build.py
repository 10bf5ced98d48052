"""Compiles kernels/cpu. The wheel's build runs this file by itself, so it imports nothing of imgpipe."""

import os
import sys

LIBRARIES = os.path.join(os.path.dirname(__file__), "libraries")
SANITIZED = "-sanitized"

_AVX2 = "-mavx2 -mfma -mbmi -mbmi2"
_AVX512 = f"{_AVX2} -mavx512f -mavx512dq -mavx512cd -mavx512bw -mavx512vl -mprfchw -mprefer-vector-width=512"
# Instruction sets, from the oldest. Processors other than x86 have only the first.
LEVELS = {"baseline": "", "avx2": _AVX2, "avx512": _AVX512}
# The platforms of the wheels, and Zig's name for each.
TARGETS = {
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
}
# The order of floating-point operations is the source's. Unused lanes may overflow.
_FLAGS = (
    "-std=c++17 -O3 -shared -fPIC -pthread -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics "
    "-ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -Wall -Wno-sign-compare -Wno-psabi"
)
_SANITIZER_FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"


class CannotBuild(Exception):
    pass


def own_platform() -> str:
    import sysconfig

    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


def levels(target: str | None = None) -> list[str]:
    """The instruction sets of one of `TARGETS`, or of this kind of machine."""
    return list(LEVELS) if (target or own_platform()).endswith(("x86_64", "amd64")) else ["baseline"]


def library(level: str, folder: str = LIBRARIES) -> str:
    """Every system loads a library by any name."""
    return os.path.join(folder, f"{level}.so")


def is_stale(sources: str, level: str) -> bool:
    if not os.path.exists(library(level)):
        return True
    folders = [sources, os.path.join(os.path.dirname(sources), "shared")] if os.path.isdir(sources) else []
    changed = [
        each.stat().st_mtime for folder in folders for each in os.scandir(folder) if each.name.endswith((".h", ".cpp"))
    ]
    return bool(changed) and max(*changed, os.path.getmtime(__file__)) > os.path.getmtime(library(level))


def system_compiler() -> list[str] | None:
    import shlex
    import shutil

    if own_platform().startswith("win"):  # MSVC lacks the vector types, and MinGW's GCC misaligns them
        return None
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    return next((words for words in map(shlex.split, names) if shutil.which(words[0])), None)


def _command(level: str, target: str | None) -> list[str]:
    from importlib.util import find_spec

    plain = level.removesuffix(SANITIZED)
    flags = f"{_FLAGS} {_SANITIZER_FLAGS if plain != level else '-s'}".split()
    if not target and (compiler := system_compiler()):
        return [*compiler, *flags, *LEVELS[plain].split()]
    if not find_spec("ziglang"):
        raise CannotBuild("there is no C++ compiler; install g++, set CXX, or pip install ziglang")
    # Zig would otherwise build for this very processor, and compile a C++ library that is not used.
    processor = {"baseline": "baseline", "avx2": "x86_64_v3", "avx512": "x86_64_v4"}[plain]
    wide = ["-mprefer-vector-width=512"] if plain == "avx512" else []
    system = ["-target", TARGETS[target]] if target else []
    return [sys.executable, "-m", "ziglang", "cc", *flags, f"-mcpu={processor}", *wide, *system]


def build(sources: str, wanted: list[str], folder: str = LIBRARIES, target: str | None = None) -> None:
    """Side by side. Each library appears whole, since another process may be loading it."""
    import subprocess

    os.makedirs(folder, exist_ok=True)
    parts = {level: f"{library(level, folder)}.{os.getpid()}" for level in wanted}
    commands = [
        [*_command(level, target), os.path.join(sources, "engine.cpp"), "-o", part] for level, part in parts.items()
    ]
    running = [
        subprocess.Popen(each, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        for each in commands
    ]
    for (level, part), process in zip(parts.items(), running, strict=True):
        log = process.communicate()[0].decode(errors="replace")
        if process.returncode:
            raise CannotBuild(f"the C++ compiler failed; set CXX to g++ 9, clang++ 12 or later\n{log[-4000:]}")
        os.replace(part, library(level, folder))
