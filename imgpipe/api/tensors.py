"""Calls a pipeline on PyTorch's tensors, on PyTorch's current stream and with outputs from its allocator."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from imgpipe.api.calls import DeviceCall, HostCall
from imgpipe.api.shaped import TableCall
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.steps import Step


def call_with_tensors(
    call_for: Callable[..., Any],
    steps: Sequence[Step],
    image: Any,
    layout: str | None,
    out: Any,
    device: str | None,
    out_dtype: Any,
) -> Any:
    """Runs the steps on a tensor, and gives a tensor or a table. `call_for` gives the pipeline's call for an array."""
    torch = sys.modules["torch"]
    if out is not None and (not isinstance(out, torch.Tensor) or out.device != image.device):
        raise UsageError(f"out must be a tensor on {image.device}, as the image is")
    if image.dtype == torch.bfloat16:  # NumPy and CuPy lack the type, but its bits can be copied
        if out_dtype or any(not step.copies_bits or step.options.get("value") for step in steps):
            raise UsageError("bfloat16 can only be moved, or padded with a fill of 0; convert it to float32")
        if out is not None and out.dtype != image.dtype:
            raise UsageError(f"out is {out.dtype}, but the result is {image.dtype}")
        bits = call_with_tensors(
            call_for,
            steps,
            image.detach().view(torch.int16),
            layout,
            None if out is None else out.view(torch.int16),
            device,
            None,
        )
        return bits.view(image.dtype) if out is None else out
    stream: Any = contextlib.nullcontext()
    if image.is_cuda:
        from imgpipe.backends.cuda import arrays

        stream = arrays.foreign_stream(image.device.index, torch.cuda.current_stream(image.device).cuda_stream)
    with stream:
        adopt = (DeviceCall if image.is_cuda else HostCall).adopt
        array = adopt(image.detach())
        call = call_for(array, layout, device, out_dtype)
        if isinstance(call, TableCall):
            return call(array, out)
        if out is None:
            out = torch.empty(call.out_shape, dtype=getattr(torch, call.root.dtype.name), device=image.device)
        call(array, adopt(out.detach()))
    torch.autograd.graph.increment_version(out)  # autograd may have saved its old values
    return out
