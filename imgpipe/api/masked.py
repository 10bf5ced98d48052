"""Calls a pipeline on NumPy's masked arrays, whose masked pixels are missing."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from imgpipe.api.calls import HostCall
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import UINT8, Array
from imgpipe.messages.errors import UsageError
from imgpipe.run.executor import Data
from imgpipe.storage.boxes import InMemory


class MaskedCall(HostCall):
    """Runs a chain whose image or one of whose operands is a masked array, and gives a masked array."""

    has_mask = True

    @staticmethod
    def adopt(image: Any) -> Array:
        return np.ma.masked_array(HostCall.adopt(image), np.ma.getmask(image))

    @staticmethod
    def key(image: Array) -> Hashable:
        return MaskedCall, HostCall.key(np.asarray(image))

    def __call__(self, image: Array, out: Any) -> Any:
        composed, values = self.composed, np.asarray(image)
        if out is None:
            out = np.ma.masked_array(np.empty(self.out_shape, self.root.dtype))
        elif not isinstance(out, np.ma.MaskedArray):
            raise UsageError("out must be a masked array, since the result has a mask")
        else:
            self.check_out(out, np.shares_memory(out.data, values))
        data, executor = self._data(image), self._executor()
        executor.run(self.root, data, InMemory(layouts.five_axes(out.data, self.out_layout)))
        flags = np.zeros(self.out_shape, UINT8)
        if composed.missing is not None:
            executor.run(composed.missing.missing, data, InMemory(layouts.five_axes(flags, self.out_layout)))
        out.mask = flags.view(bool)
        return out

    def _data(self, image: Array) -> Data:
        assert self.composed.mask is not None
        is_valid = layouts.five_axes((~np.ma.getmaskarray(image)).view(UINT8), self.in_layout)
        return {**super()._data(np.asarray(image)), self.composed.mask: InMemory(is_valid)}
