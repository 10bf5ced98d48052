"""Configures kernels/cuda/few.cu, for pointwise work on a few values such as a histogram's.

The time of such work is that of its launch, and CuPy's elementwise kernels take twice as long over that.
"""

from collections.abc import Sequence

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, carrier
from imgpipe.graph.types import Y, ceil_div

_THREADS, _MOST_VALUES = 128, 1 << 17
# With this many, the arguments stay under 4096 bytes.
_MOST_OPERANDS, _MOST_WORDS = 16, 256


def suits(operands: Sequence[Ref], words: Sequence[int], out: Ref) -> bool:
    """Tells whether the result has few values, and each of its planes is one row or column."""
    is_short = len(operands) <= _MOST_OPERANDS and len(words) <= _MOST_WORDS
    return is_short and out.shape.size <= _MOST_VALUES and min(out.shape[Y:]) == 1


def launch(function: str, operands: Sequence[Ref], words: Sequence[int], out: Ref) -> Launch:
    """Gives the launch that calls `apply` for each value of `out`.

    `function` defines `apply`, which takes the bits of each operand and then the words.
    """
    arguments = Arguments()
    for ref in (out, *operands):
        arguments.view(ref)
    arguments.pack(f"{len(words) + 1}Q", *words, 0)  # C++ has no empty arrays
    given = [f"args.views[{number}].item<{carrier(ref.dtype)}>(at)" for number, ref in enumerate(operands, 1)]
    given += [f"args.words[{number}]" for number in range(len(words))]
    definitions = (
        f"{function}\nstruct Args {{ View views[{len(operands) + 1}]; u64 words[{len(words) + 1}]; }};\n"
        "struct Config {\n"
        "    static DEVICE auto value(const Args& args, const Position& at) {\n"
        f"        return apply({', '.join(given)});\n    }}\n}};"
    )
    return arguments.launch("few.cu", definitions, "few<Config>", ceil_div(out.shape.size, _THREADS), _THREADS)
