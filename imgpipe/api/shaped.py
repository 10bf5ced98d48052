"""Prepares a call, and gives its result the form that users see: with a stack's own axes, or as a table."""

from collections.abc import Sequence
from typing import Any

from imgpipe.api.calls import DeviceCall, HostCall, Known, is_on_gpu
from imgpipe.graph import layout as layouts
from imgpipe.graph.tables import Finding
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.steps import Step, psf_target, table_target
from imgpipe.toolkit.declare import IN_PLACE

_Plain = HostCall | DeviceCall


def prepare(
    kind: type[_Plain],
    steps: Sequence[Step],
    image: Any,
    layout: str | None,
    device: str | None,
    out_dtype: Any,
    findings: tuple[Finding, ...],
) -> "_Plain | _StackCall | TableCall":
    """Makes a call of this `kind` for arrays like `image`, wrapped if it gives a table or has named axes."""
    folded, table = layouts.folded(image.shape, layout), table_target(steps)
    if table:
        raise UsageError(f"only the command writes a table to {table}; leave that option out")
    if saved := psf_target(steps):
        raise UsageError(f"only the command writes a PSF to {saved}; leave that option out")
    for_operands = layout.lower() if layout and folded.frames else folded.layout
    known = Known(folded, for_operands, layouts.is_named(layout), findings)
    call = kind(steps, image.reshape(folded.sizes) if folded.frames else image, known, device, out_dtype)
    if table == IN_PLACE or call.composed.asker:
        return TableCall(call, folded)
    return _StackCall(call, folded) if folded.frames else call


class _StackCall:
    """Calls a pipeline on an array with named axes, which the pipeline sees as one axis of frames."""

    def __init__(self, inner: _Plain, folded: layouts.Folded) -> None:
        self._inner, self._sizes = inner, folded.sizes
        self.composed, self.root = inner.composed, inner.root
        has_frames = inner.composed.axes or inner.root.shape.frames > 1
        layout = inner.out_layout if has_frames else inner.out_layout.replace("n", "")
        self.out_shape = layouts.unfolded(inner.root.shape, layout, inner.composed.axes)

    def __call__(self, image: Any, out: Any) -> Any:
        inner, frames = self._inner, image.reshape(self._sizes)
        if out is None:
            return inner(frames, None).reshape(self.out_shape)
        if not hasattr(out, "shape") or is_on_gpu(out) != is_on_gpu(image):
            raise UsageError("out must be an array on the same device as the image")
        target = out if inner.has_mask else inner.adopt(out)
        if (target.shape, target.dtype) != (self.out_shape, self.root.dtype):
            raise UsageError(
                f"out is {target.shape} {target.dtype}, but the result is {self.out_shape} {self.root.dtype}"
            )
        if target.flags.c_contiguous and not inner.has_mask:
            inner(frames, target.reshape(inner.out_shape))
        else:
            target[...] = inner(frames, None).reshape(self.out_shape)
        return out


class TableCall:
    """Calls a chain that gives a table in the place of its image, and returns a NumPy record array."""

    def __init__(self, inner: _Plain, folded: layouts.Folded) -> None:
        self._inner, self._sizes, self.composed = inner, folded.sizes, inner.composed

    def __call__(self, image: Any, out: Any) -> Any:
        table = self.composed.table
        assert table is not None
        if out is not None:
            raise UsageError("a table cannot go into out; leave it out")
        return self._inner.tabulated(image.reshape(self._sizes), table)
