"""The environment that steps will get. It runs programs, but none from the checkout."""

import os
import re
from typing import Any, Dict, List, Optional, Sequence

from ..linux.programs import NOT_FOUND, Program, ProgramResult

Facts = Dict[str, Any]

# Variables whose entries name code that a program would load.
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# These files tell the shims of pyenv, asdf and mise which version to start.
VERSION_FILES = (".python-version", ".tool-versions", "mise.toml", ".mise.toml")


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
        self._programs: List[Program] = []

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

    def _is_pinned_shim(self, program: str) -> bool:
        pinned = any(os.path.exists(self.resolve(name)) for name in VERSION_FILES)
        return pinned and "/shims/" in program

    def must_wait(self, program: str) -> bool:
        """Whether the checkout supplies or chooses the program. Only a build may then run it."""
        return self.off_limits(program) or bool(self._checkout and self._is_pinned_shim(program))

    def which(self, name: str, runnable: bool = False) -> Optional[str]:
        """The program that a step would get, or with `runnable` the first that we may run."""
        folders = [self.source] if "/" in name else self.folders("PATH")
        for folder in folders:
            path = os.path.normpath(os.path.join(folder, name))
            found = os.path.isfile(path) and os.access(path, os.X_OK)
            if found and not (runnable and self.off_limits(path)):
                return path
        return None

    def run(self, argv: List[str], variables: Optional[Dict[str, str]] = None) -> ProgramResult:
        """Run from `/`, so that no wrapper script finds the project's files."""
        program = self.which(argv[0], runnable=True)
        if program is None:
            return ProgramResult(NOT_FOUND, "", argv[0] + ": not found")
        cwd = self.source if self._is_pinned_shim(program) and not self._checkout else "/"
        env = dict(self.env, LC_ALL="C", PWD=cwd, **(variables or {}))
        for name in SEARCH_PATHS:
            if env.get(name):
                env[name] = ":".join(f for f in self.folders(name) if not self.off_limits(f))
        started = Program([program, *argv[1:]], cwd=cwd, env=env)
        self._programs.append(started)
        return started.finish()

    def end_children(self) -> None:
        for program in self._programs:
            program.kill()


def failure_reason(output: ProgramResult) -> str:
    """The line that best tells why a program failed."""
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    telling = [line for line in lines if re.search("(?i)error|fatal|not found", line)] or lines
    return telling[-1].strip()[:300] if telling else f"exit status {output.exit_code}"
