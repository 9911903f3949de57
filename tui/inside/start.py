"""The one way to run this package's code: `python start.py MODULE ARGUMENT...`.

It calls that module's `main` with the arguments. It is a script because the frameworks' launchers
can only start scripts.
"""

import importlib
import importlib.util
import os
import sys

# The package gets this name wherever its folder is, so it cannot clash with a user's `tui`.
PACKAGE = "stoker_inside"


def _load_package(folder: str) -> None:
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


if __name__ == "__main__":
    own_folder = os.path.dirname(os.path.realpath(__file__))
    # Otherwise a module in this folder could hide one of the same name that a framework imports.
    sys.path[:] = [entry for entry in sys.path if entry != own_folder]
    sys.dont_write_bytecode = True
    _load_package(own_folder)
    importlib.import_module(f"{PACKAGE}.{sys.argv[1]}").main(*sys.argv[2:])
