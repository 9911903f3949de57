"""The test of a wheel that is not a framework: its modules must import."""

import importlib
import re
import zipfile
from types import ModuleType
from typing import List, Sequence

from ..protocol import Failure, Spec
from .base import Adapter

_MODULE_FILE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?([\w/]+?)(/__init__)?(\.[\w-]+)?\.(py|so)"
)


def modules_of(wheel: str) -> List[str]:
    """The outermost modules of a wheel. A namespace package would import whatever it held."""
    with zipfile.ZipFile(wheel) as archive:
        matches = filter(None, map(_MODULE_FILE.fullmatch, archive.namelist()))
        # `lib/libfoo.so` is a library, not a module.
        names = {
            match.group(1).replace("/", ".")
            for match in matches
            if match.group(4) == "py" or match.group(3) or "/" not in match.group(1)
        }
    outermost = [n for n in sorted(names) if not any(n.startswith(o + ".") for o in names)]
    return [name for name in outermost if name.split(".")[0] not in ("test", "tests")]


def modules_to_import(spec: Spec) -> Sequence[str]:
    names = spec.modules or (modules_of(spec.wheel) if spec.wheel else ())
    if not names:
        raise Failure("no-modules", "no module was named, and the wheel holds none")
    return names


def describe_modules(modules: Sequence[ModuleType]) -> str:
    names = ", ".join(module.__name__ for module in modules[:5])
    more = f" and {len(modules) - 5} more" if len(modules) > 5 else ""
    return f"{names}{more} {getattr(modules[0], '__version__', '')}".strip()


def files_of(modules: Sequence[ModuleType]) -> List[str]:
    return list(filter(None, (getattr(module, "__file__", None) for module in modules)))


class Modules(Adapter):
    def load(self) -> None:
        self._modules = [importlib.import_module(name) for name in modules_to_import(self.spec)]

    def version(self) -> str:
        return str(getattr(self._modules[0], "__version__", ""))

    def describe(self) -> str:
        return describe_modules(self._modules)

    def locations(self) -> List[str]:
        return files_of(self._modules)
