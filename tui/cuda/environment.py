"""A Python environment on this machine: its packages and libraries, read without importing them."""

import glob
from functools import cached_property
from importlib import metadata
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from tui import inside
from tui.base import host
from tui.base.errors import UsageError
from tui.base.text import last_line
from tui.cuda.binary import Binary, read_binary
from tui.cuda.fit import Machine
from tui.cuda.frameworks import FRAMEWORKS, own_version
from tui.cuda.streams import DamagedFileError
from tui.inside.ladder.protocol import RECORD_PREFIX
from tui.inside.ladder.variant import cuda_in_files


def survey_python(python: str) -> Machine:
    """Everything but the driver and the GPUs. Raises `UsageError`."""
    answer = host.run([python, inside.START_SCRIPT, "ladder.survey"], cwd="/")
    for line in answer.stdout.splitlines():
        if line.startswith(RECORD_PREFIX):
            return msgspec.json.decode(line.removeprefix(RECORD_PREFIX), type=Machine)
    raise UsageError(f"{python} did not run as Python 3.6 or newer.", last_line(answer.stderr))


class Environment:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._binaries: dict[str, Binary | None] = {}

    @cached_property
    def packages(self) -> dict[str, str]:
        """The installed versions by normalised name. The first on the path counts."""
        found = reversed(list(metadata.distributions(path=list(self.machine.path))))
        pairs = ((package.metadata["Name"], package.version) for package in found)
        return {canonicalize_name(name): version for name, version in pairs if name and version}

    def framework_version(self, name: str) -> str | None:
        """Its version file comes first, since the metadata may leave out a part like `+cu121`."""
        recorded = filter(None, map(self.packages.get, FRAMEWORKS[name].distributions))
        return own_version(name, self._read) or next(recorded, None)

    def framework_cuda(self, name: str) -> str:
        """See `cuda_in_files`."""
        return cuda_in_files(self._read, name)

    def find(self, *patterns: str) -> list[str]:
        """The paths that match these globs in each folder that Python imports from."""
        return [
            path
            for folder in self.machine.path
            for pattern in patterns
            for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))
        ]

    def binary(self, path: str) -> Binary | None:
        """An installed library or program. None if the loader could not use it on this machine."""
        if path not in self._binaries:
            self._binaries[path] = self._read_binary(path)
        return self._binaries[path]

    def _read_binary(self, path: str) -> Binary | None:
        try:
            if not Path(path).is_file():
                return None
            with open(path, "rb") as file:
                binary = read_binary(file, path, gpu_code=False)
        except (OSError, DamagedFileError):
            return None
        return binary if binary and binary.machine == self.machine.machine else None

    def _read(self, name: str) -> str:
        found = self.find(name)
        return Path(found[0]).read_text(errors="replace") if found else ""
