"""Gives the values of a table's graph to its summary."""

from typing import TYPE_CHECKING

import numpy as np

from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.graph.tables import Summary
from imgpipe.graph.types import Array, Box
from imgpipe.storage.boxes import Writer

if TYPE_CHECKING:
    from imgpipe.run.executor import Executor

_WORK = "measuring"


class Summarised(Writer):
    """Has a summary take each box, on the device where its values lie."""

    layout = "nkchw"

    def __init__(self, summary: Summary, executor: "Executor") -> None:
        self._summary, self.works_in_place = summary, summary.works_in_place
        self._gpu, self._host = executor.backend.memory, HostArrays(Cpu(), _WORK, executor.threads)

    def write(self, box: Box, values: Array) -> None:
        if self._gpu is None or isinstance(values, np.ndarray):
            self._summary.add(self._host, self._host, box, values)
            return
        with self._gpu.arrays(_WORK) as device:
            self._summary.add(device, self._host, box, values)

    def records(self, names: tuple[str, ...]) -> Array:
        """Gives the table, once every box has come."""
        return self._summary.records(self._host, names)
