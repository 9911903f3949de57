"""A contract for import-linter, which pyproject.toml uses."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    """The modules of `package` import only each other and the standard library."""

    package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        own = {str(self.package), *graph.find_descendants(str(self.package))}
        foreign = [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in sorted(graph.find_modules_directly_imported_by(module))
            if imported not in own and imported not in sys.stdlib_module_names
        ]
        return ContractCheck(kept=not foreign, metadata={"imports": foreign})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["imports"]:
            output.print_error(line)
