"""A contract for import-linter: no module imports itself by way of others, not even in a function or for a type."""

import graphlib

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    """Its own `acyclic_siblings` compares whole folders, and misses a circle through a package's __init__.py."""

    def check(self, graph, verbose):
        imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" imports\n".join(check.metadata["circle"]))
