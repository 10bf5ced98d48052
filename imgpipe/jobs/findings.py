"""Computes the tables that a job's stages need of an input's pixels before the rest of its graph can be composed."""

from imgpipe.backends.cpu import Cpu
from imgpipe.backends.fallback import Engine
from imgpipe.graph.tables import Finding, Table, finding_of
from imgpipe.machine.tasks import core_count
from imgpipe.run.executor import Executor
from imgpipe.run.graphs import Graph
from imgpipe.run.tables import Summarised
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import Reader


def computed_finding(table: Table, graph: Graph, values: Reader, executor: Executor | None) -> Finding:
    """Runs the graph of a table on an input's values. Without an executor that is on the CPU, which starts nothing."""
    executor = executor or Executor(Engine(Cpu()), core_count(), Timings())
    writer = Summarised(table.summary(), executor)
    executor.run(*graph.bound(values), writer)
    return finding_of(writer.records(table.names))
