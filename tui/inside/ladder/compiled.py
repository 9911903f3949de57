"""Finds the compiled modules of an installed distribution, and loads each in a child process.

Two modules of one wheel may register the same operators, as torch-scatter's CPU and CUDA variants
do. A process that loads both aborts, so no process here loads more than it has to.
"""

import csv
import ctypes
import glob
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import tempfile
import zipfile
from typing import Callable, Dict, Iterator, List, NamedTuple, Sequence

from ..linux.system import exit_code
from .processes import describe_exit
from .protocol import Failure, describe_error, needs_driver

_SHARED_OBJECT = re.compile(r"(?P<stem>[^.]+)(?P<suffix>(\.[\w-]+)?\.so)")


class Compiled(NamedTuple):
    # The folder on the module path, and the file's path within it.
    root: str
    file: str

    @property
    def path(self) -> str:
        return os.path.join(self.root, self.file)

    @property
    def module(self) -> str:
        return self.file.partition(".")[0].replace("/", ".")


def _is_loadable(file: str) -> bool:
    """Not a vendored dependency, as in `name.libs/`, nor a module for another Python."""
    found = _SHARED_OBJECT.fullmatch(file)
    suffix = found.group("suffix") if found else ""
    return suffix in importlib.machinery.EXTENSION_SUFFIXES


def _distributions(pattern: str) -> Iterator[List[Compiled]]:
    """The files of each installed distribution that matches, in the order of the module path."""
    for root in sys.path:
        for record in sorted(glob.glob(os.path.join(glob.escape(root), pattern, "RECORD"))):
            with open(record, encoding="utf-8", errors="replace", newline="") as file:
                yield [Compiled(root, row[0]) for row in csv.reader(file) if row]


def _files_of_wheel(wheel: str) -> List[Compiled]:
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist()}
    info = next((folder for folder in folders if folder.endswith(".dist-info")), "")
    return next(_distributions(glob.escape(info)), [])


def _files_beside(module: str) -> List[Compiled]:
    """Those of the distribution that holds a module, or else those in the module's own folder."""
    found = importlib.util.find_spec(module.partition(".")[0])
    if found is None:
        raise Failure("not-installed", f"{sys.executable} has no {module}")
    for files in _distributions("*.dist-info"):
        if any(file.path == found.origin for file in files):
            return files
    return [
        Compiled(os.path.dirname(folder), os.path.relpath(path, os.path.dirname(folder)))
        for folder in found.submodule_search_locations or ()
        for path in glob.glob(os.path.join(glob.escape(folder), "**", "*.so"), recursive=True)
    ]


def find(wheel: str, modules: Sequence[str]) -> List[Compiled]:
    """The compiled modules that were installed from `wheel`, or else together with `modules`."""
    files = _files_of_wheel(wheel) if wheel else []
    files = files or [file for module in modules for file in _files_beside(module)]
    return sorted({file for file in files if _is_loadable(file.file)})


def load_each(files: Sequence[Compiled], load_library: Callable[[str], None]) -> None:
    """Raises `Failure`. `load_library` is for the files that are not Python extension modules."""
    problems: Dict[str, str] = {}
    for file in files:
        problem = _problem_with(file, load_library)
        if problem:
            problems[file.file] = problem
            print(f"{file.file}: {problem}")
    if problems:
        # A missing driver is the diagnosis only where nothing else is wrong.
        first = min(problems, key=lambda name: bool(needs_driver(problems[name])))
        raise Failure(
            "unloadable",
            f"{first} does not load: {problems[first]} "
            f"({len(files) - len(problems)} of {len(files)} compiled modules load)",
        )


def _problem_with(file: Compiled, load_library: Callable[[str], None]) -> str:
    """A file may rely on a library that its package loads first, so it has a second chance."""
    package = file.module.rpartition(".")[0]

    def after_its_package() -> None:
        importlib.import_module(package)
        _load(file, load_library)

    problem = _in_child(lambda: _load(file, load_library))
    if problem and package:
        again = _in_child(after_its_package)
        # The first error is kept unless the package has supplied the library that was missing.
        # An error of the package itself is often only a consequence of it.
        got_further = file.path in again or needs_driver(again)
        if not again or ("cannot open shared object file" in problem and got_further):
            problem = again
    return problem.replace(f"{file.path}: ", "")


def _load(file: Compiled, load_library: Callable[[str], None]) -> None:
    # ctypes always asks the dynamic linker to resolve every symbol at once.
    library = ctypes.CDLL(file.path)
    if not hasattr(library, "PyInit_" + file.module.rpartition(".")[2]):
        load_library(file.path)
    elif file.module not in sys.modules:
        loader = importlib.machinery.ExtensionFileLoader(file.module, file.path)
        spec = importlib.machinery.ModuleSpec(file.module, loader, origin=file.path)
        loader.exec_module(importlib.util.module_from_spec(spec))


def _in_child(action: Callable[[], None]) -> str:
    """What went wrong, or nothing."""
    with tempfile.TemporaryFile(buffering=0) as answer:
        pid = os.fork()
        if pid == 0:
            try:
                action()
                answer.write(b"\n")
            except BaseException as error:
                answer.write(describe_error(error).encode(errors="replace"))
            finally:
                os._exit(0)
        code = exit_code(os.waitpid(pid, 0)[1])
        answer.seek(0)
        said = answer.read().decode(errors="replace")
    return said.strip() if said else f"the process that loaded it {describe_exit(code)}"
