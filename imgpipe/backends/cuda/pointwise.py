"""Gathers pointwise operations into one expression, and writes it as CUDA."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda import few
from imgpipe.backends.cuda.launch import Arguments, Elementwise, Launch, c_type, carrier, kernel_text
from imgpipe.backends.fusion import Fused, Users, fuse
from imgpipe.graph.moves import Remap
from imgpipe.graph.nodes import Node
from imgpipe.graph.ops import OPS
from imgpipe.graph.resampling import Resample
from imgpipe.graph.tiles import TileCurves
from imgpipe.graph.types import CHANNEL, FLOAT16, FLOAT32, INT64, INT128, RESULT, DType
from imgpipe.graph.values import Map, Scalar
from imgpipe.graph.warps import Warp
from imgpipe.graph.windows import Correlate, Window

# Within these limits, a kernel's arguments stay under 4096 bytes.
MOST_OPERATIONS = 40
MOST_OPERANDS = 10
_MOST_OPERATIONS_ALONE = 120
MOST_COMBINED_KERNELS = 4


def whole_type(peak: float) -> DType:
    """Gives the type that holds whole numbers up to `peak` in registers.

    Small integers are held as floats, which is exact and what the GPU multiplies fastest.
    """
    return FLOAT32 if peak < 1 << 24 else np.dtype(np.int32) if peak < 1 << 31 else INT64 if peak < 1 << 63 else INT128


def held_type(node: Node) -> DType:
    """Gives the type of a node's values in registers."""
    return whole_type(node.range.peak) if node.exact else FLOAT32 if node.dtype == FLOAT16 else node.dtype


class Expression(NamedTuple):
    """Lists the pointwise work of one kernel, which ends in `root`.

    `members` are computed from the filter `head`, if there is one, from `operands` in memory, and from scalars.
    """

    root: Node
    members: list[Node]
    head: Node | None
    operands: list[Node]

    @property
    def combines(self) -> bool:
        """Tells whether it makes one result of the head's several, as a gradient's magnitude does."""
        return any(isinstance(node, Remap) for node in self.members)

    def without_head(self) -> "Expression":
        """Gives the same work with the head as one more operand, which is read from memory."""
        return self._replace(head=None, operands=[*self.operands, *filter(None, [self.head])])


def gather(root: Node, users: Users, position: Mapping[Node, int]) -> Expression:
    """Gives the pointwise work that ends in `root`, with a filter that only this work uses as its head."""
    longest = _gathered(root, users, position, _MOST_OPERATIONS_ALONE)
    if longest.head is None or len(longest.members) <= MOST_OPERATIONS:
        return longest
    return _gathered(root, users, position, MOST_OPERATIONS)


def _gathered(root: Node, users: Users, position: Mapping[Node, int], most: int) -> Expression:
    def admits(node: Node, so_far: Fused) -> bool:
        has_room = len(so_far.members) < most and len(so_far.leaves) < MOST_OPERANDS
        return isinstance(node, Map) and node.shape == root.shape and has_room

    def is_private(node: Node) -> bool:
        return node.shape == root.shape and (node is root or users[node].issubset(members))

    members, leaves = fuse(root, users, position, admits)
    for leaf in filter(is_private, leaves):
        if isinstance(leaf, Window | Resample | Warp | TileCurves):
            return Expression(root, members, leaf, [other for other in leaves if other is not leaf])
        if isinstance(leaf, Remap) and (picks := _picks_of(leaf.inputs[0], users)) and all(map(is_private, picks)):
            taken = [other for other in leaves if other in picks]
            return Expression(root, taken + members, leaf.inputs[0], [other for other in leaves if other not in picks])
    return Expression(root, members, None, leaves)


def _picks_of(node: Node, users: Users) -> set[Node]:
    """Gives the users of a small bank if each takes the results of one of its kernels, and otherwise none."""
    if not isinstance(node, Correlate) or node.mixes or len(node.taps) > MOST_COMBINED_KERNELS:
        return set()

    def takes_one_kernel(pick: Node) -> bool:
        if not isinstance(pick, Remap) or not pick.picks_planes or pick.changes(CHANNEL):
            return False
        return pick.steps[RESULT] == len(node.taps) and pick.shape.results == node.inputs[0].shape.results

    return users[node] if all(map(takes_one_kernel, users[node])) else set()


class Code:
    """Writes the expressions of one kernel, and collects the scalars and operands that they take."""

    def __init__(self, ref_of: Callable[[Node], Ref]) -> None:
        self._ref_of = ref_of
        self.scalars: list[bytes] = []
        self.operands: list[Ref] = []

    def finish(self, expression: Expression, sum_type: DType, out: DType) -> tuple[DType, str]:
        """Writes the `finish` function that templates call on each sum.

        Gives the type of that function's value, which the template saturates to `out`, and the function's text.
        """
        value_type, body = self._body(
            expression, out, "given.scalars[{}]", "given.operands[{}].template nearest<{}>(at)"
        )
        signature = (
            f"{c_type(value_type)} finish(const {c_type(sum_type)}* sums, const Given& given, const Position& at)"
        )
        return value_type, f"template <class Given> static DEVICE {signature} {{\n        {body}\n    }}"

    def member(self) -> str:
        """Gives the C++ declaration of the member of `Args` that `pack` fills."""
        return f"Pointwise<{max(len(self.scalars), 1)}, {max(len(self.operands), 1)}> pointwise;"

    def pack(self, arguments: Arguments) -> None:
        """Adds the scalars and operands of all expressions that have been written to a launch's arguments."""
        for scalar in self.scalars or [b""]:
            arguments.add_bytes(scalar, 16)
        for operand in self.operands:
            arguments.view(operand)
        if not self.operands:
            arguments.pack("88x")

    def elementwise(self, expression: Expression, out: Ref) -> Elementwise | Launch:
        """Gives the kernel that stores an expression with no head in `out`."""
        value_type, body = self._body(expression, out.dtype, "Bits{{low{0}, high{0}}}", "bit_cast<{1}>(operand{0})")
        parameters = [f"{carrier(ref.dtype)} operand{index}" for index, ref in enumerate(self.operands)]
        parameters += [f"u64 low{index}, u64 high{index}" for index in range(len(self.scalars))]
        value = f"[&]() -> {c_type(value_type)} {{\n        {body}\n    }}()"
        function = (
            f"DEVICE {carrier(out.dtype)} apply({', '.join(parameters)}) {{\n"
            f"    return bit_cast<{carrier(out.dtype)}>(saturate<{c_type(out.dtype)}>({value}));\n}}"
        )
        words = np.frombuffer(b"".join(scalar.ljust(16, b"\0") for scalar in self.scalars), np.uint64)
        return _applied(function, tuple(self.operands), tuple(words.tolist()), out)

    def _body(self, expression: Expression, out: DType, scalar_form: str, operand_form: str) -> tuple[DType, str]:
        """Writes an expression as C++ statements, and gives the type of its value with them.

        The two forms say how the kernel reads a scalar and an operand, given its number.
        """
        lines: list[str] = []
        names: dict[Node, str] = {}

        def define(node: Node, value: str) -> None:
            names[node] = f"v{len(names)}"
            lines.append(f"const auto {names[node]} = convert<{c_type(held_type(node))}>({value});")

        def use(node: Node, dtype: DType) -> str:
            if not isinstance(node, Scalar):
                return f"convert<{c_type(dtype)}>({names[node]})"
            self.scalars.append(value_bytes(node.value, dtype))
            return f"bit_cast<{c_type(dtype)}>({scalar_form.format(len(self.scalars) - 1)})"

        if expression.head is not None and not expression.combines:
            define(expression.head, "sums[0]")
        for node in expression.operands:
            self.operands.append(self._ref_of(node).broadcast(expression.root.shape))
            define(node, operand_form.format(len(self.operands) - 1, c_type(node.dtype)))
        last = expression.root
        if isinstance(last, Map) and last.op == "saturate" and last.dtype == out and last in expression.members:
            last = last.inputs[0]  # the store saturates
        for node in expression.members if last is expression.root else expression.members[:-1]:
            define(node, _value_of(node, use))
        value_type = INT128 if out == INT128 else held_type(last)
        return value_type, "\n        ".join([*lines, f"return {use(last, value_type)};"])


def _value_of(node: Node, use: Callable[[Node, DType], str]) -> str:
    """Writes the C++ expression for one member. `use` gives that of an input, in a type."""
    if isinstance(node, Remap):
        return f"sums[{node.starts[RESULT] + node.starts[CHANNEL]}]"  # it picks along one of them
    assert isinstance(node, Map)
    if node.op == "saturate":
        return f"saturate<{c_type(node.dtype)}>({use(node.inputs[0], held_type(node.inputs[0]))})"
    if node.reinterprets is not None:
        return OPS[node.op].cuda.format(use(node.inputs[0], node.reinterprets))
    dtype = _computing_type(node)
    value = f"{c_type(dtype)}({OPS[node.op].cuda.format(*(use(inner, dtype) for inner in node.inputs))})"
    is_whole_product = node.op == "mul" and node.exact and dtype == FLOAT32
    return f"{value} + 0.0f" if is_whole_product else value  # integers have no -0


def _computing_type(node: Map) -> DType:
    if not node.exact:
        return held_type(node)
    peak = max(each.range.peak for each in (node, *node.inputs))
    return whole_type(max(peak, 1 << 24) if OPS[node.op].needs_integers else peak)


def copy(source: Ref, out: Ref) -> Elementwise | Launch:
    """Gives a kernel that copies bits between arrays of any strides. Axes of length one broadcast."""
    bits = carrier(out.dtype)
    assert source.dtype.itemsize == out.dtype.itemsize
    return _applied(
        f"DEVICE {bits} apply({bits} operand) {{ return operand; }}", (source.broadcast(out.shape),), (), out
    )


def _applied(function: str, operands: tuple[Ref, ...], words: tuple[int, ...], out: Ref) -> Elementwise | Launch:
    """Gives the kernel that calls `apply`, which `function` defines, for each value."""
    if few.suits(operands, words, out):
        return few.launch(function, operands, words, out)
    # CuPy's own headers come before this text.
    return Elementwise(f"namespace imgpipe {{\n{kernel_text('pack.cuh')}\n{function}\n}}\n", operands, words, out)
