"""An engine's command-line client, such as `kubectl` or `lxc`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tui.base import host
from tui.base.errors import StokerError

# A JSON object that an engine sends or takes.
Object = dict[str, Any]


class EngineClient(ABC):
    timeout_s: float
    # Patterns of errors, each with the next step for the user. The first that matches is used.
    # `{client.name}` in a next step stands for that attribute of the client.
    advice: Sequence[tuple[str, str]] = ()

    @abstractmethod
    def argv(self, *arguments: str) -> list[str]:
        """The whole command line."""

    @abstractmethod
    def _without_noise(self, errors: str) -> str:
        """The part of the client's standard error that says what went wrong."""

    def run(self, *arguments: str, stdin: bytes = b"", slow: bool = False) -> host.Completed:
        """A `slow` command has no timeout."""
        timeout_s = None if slow else self.timeout_s
        return host.run(self.argv(*arguments), stdin=stdin, timeout_s=timeout_s)

    def call(self, what: str, *arguments: str, stdin: bytes = b"", slow: bool = False) -> str:
        """Return the output, or raise a `StokerError` that begins with `what`."""
        done = self.run(*arguments, stdin=stdin, slow=slow)
        if not done.ok:
            raise self.failure(what, done.stderr or done.reason)
        return done.stdout

    def failure(self, what: str, errors: str) -> StokerError:
        """An error in the client's own words, with the advice that matches them."""
        words = self._without_noise(errors).strip() or errors.strip() or "no reason was given"
        matching = (step for pattern, step in self.advice if re.search(pattern, words, re.I))
        return StokerError(f"{what}: {words}", next(matching, "").format(client=self))
