"""The environment that steps will get, and programs run in it with care."""

import contextlib
import os
import re
import signal
import subprocess
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set

Facts = Dict[str, Any]

# Variables whose entries name code that a program would load.
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# By these a folder tells the shims of pyenv, asdf and mise what to start.
VERSION_FILES = (".python-version", ".tool-versions", "mise.toml", ".mise.toml")


class Output(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def read(path: str, limit: int = 1 << 22) -> Optional[str]:
    """None for what cannot be read, and for a pipe or device, which might never end."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(limit))
    except OSError:
        return None


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Place:
    """`checkout` is a folder whose code must not run, except for Stoker's own in `trusted`.

    `own_folders` are where a run makes its virtual environments.
    """

    def __init__(
        self,
        source: str,
        variables: Optional[Dict[str, str]] = None,
        own_folders: Sequence[str] = (),
        checkout: Optional[str] = None,
        trusted: Optional[str] = None,
    ) -> None:
        self.source = source
        self.own_folders = own_folders
        self.env = dict(os.environ, **(variables or {}))
        self.env.setdefault("PATH", os.defpath)
        self._checkout = checkout
        self._trusted = trusted
        self._children: Set[int] = set()

    def resolve(self, path: str) -> str:
        """Steps start in the source, so relative paths lead there."""
        return os.path.normpath(os.path.join(self.source, path))

    def folders(self, variable: str) -> List[str]:
        value = self.env.get(variable)
        return [self.resolve(entry) for entry in value.split(":")] if value else []

    def off_limits(self, path: str) -> bool:
        """Whether the file, or any folder on the way to it, really lies in the checkout."""
        if not self._checkout:
            return False
        checkout = os.path.realpath(self._checkout)
        if self._trusted and within(path, self._trusted):
            return False
        while path != os.path.dirname(path):
            if within(os.path.realpath(path), checkout):
                return True
            path = os.path.dirname(path)
        return False

    def _is_steered(self, program: str) -> bool:
        pinned = any(os.path.exists(self.resolve(name)) for name in VERSION_FILES)
        return pinned and "/shims/" in program

    def must_wait(self, program: str) -> bool:
        """Whether the checkout supplies or chooses the program, which then waits for a run."""
        return self.off_limits(program) or bool(self._checkout and self._is_steered(program))

    def which(self, name: str, runnable: bool = False) -> Optional[str]:
        """The program that a step would get, or with `runnable` the first that we may run."""
        folders = [self.source] if "/" in name else self.folders("PATH")
        for folder in folders:
            path = os.path.normpath(os.path.join(folder, name))
            found = os.path.isfile(path) and os.access(path, os.X_OK)
            if found and not (runnable and self.off_limits(path)):
                return path
        return None

    def run(self, argv: List[str], variables: Optional[Dict[str, str]] = None) -> Output:
        """Run from `/`, where no wrapper finds a project's files. Exit code 127 is not started."""
        program = self.which(argv[0], runnable=True)
        if program is None:
            return Output(127, "", argv[0] + ": not found")
        cwd = self.source if self._is_steered(program) and not self._checkout else "/"
        env = dict(self.env, LC_ALL="C", PWD=cwd, **(variables or {}))
        for name in SEARCH_PATHS:
            if env.get(name):
                env[name] = ":".join(f for f in self.folders(name) if not self.off_limits(f))
        try:
            child = subprocess.Popen(
                [program, *argv[1:]],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            return Output(127, "", f"{program}: {error.strerror}")
        self._children.add(child.pid)
        stdout, stderr = child.communicate()
        self._children.discard(child.pid)
        return Output(child.returncode, os.fsdecode(stdout), os.fsdecode(stderr))

    def end_children(self) -> None:
        for pid in list(self._children):
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)


def complaint(output: Output) -> str:
    """The line that best tells why a program failed."""
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    telling = [line for line in lines if re.search("(?i)error|fatal|not found", line)] or lines
    return telling[-1].strip()[:300] if telling else f"exit status {output.exit_code}"
