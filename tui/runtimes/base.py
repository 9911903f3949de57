"""The one interface that every runtime implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tui import inside
from tui.base.host import Completed
from tui.config.settings import Settings
from tui.model.placement import LaunchProgress, Placement
from tui.model.plan import Plan
from tui.runtimes import bundle
from tui.runtimes.execution import Channel


class Runtime(ABC):
    """Constructing one touches nothing. Methods raise `StokerError` for what a user can mend."""

    # The share of the memory limit that the governor leaves unused, beyond its own reserve.
    memory_margin: float = 0.0
    # How long the agent governs on without a supervisor.
    grace_s: float = 5.0

    def __init__(
        self, settings: Settings, plan: Plan, run_id: str, placement: Placement | None = None
    ) -> None:
        self.settings = settings
        self.plan = plan
        self.run_id = run_id
        self._placement = placement

    @property
    def placement(self) -> Placement:
        if self._placement is None:
            raise RuntimeError("the runtime has not been launched")
        return self._placement

    @abstractmethod
    def launch(self, report: Callable[[LaunchProgress], None]) -> Placement:
        """Create, reuse or restart the place to build in, and remember it as `placement`.

        A launch that fails leaves nothing that it made. `report` may raise, to cancel.
        """

    @abstractmethod
    def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float | None = 30,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        as_root: bool = False,
    ) -> Completed:
        """Run a short command to its end, with `host.run`'s exit codes."""

    @property
    def start_script(self) -> str:
        """The path of `inside/start.py` in the runtime."""
        return inside.START_SCRIPT

    def inside_argv(self, module: str, *arguments: str, python: str | None = None) -> list[str]:
        """The command that runs a module of `tui.inside`, isolated from the user's packages."""
        return [python or self.placement.python, "-I", "-S", self.start_script, module, *arguments]

    def call(
        self, function: str, failure: str, /, *, wait_s: float = 30, **arguments: object
    ) -> Any:
        """Call a function of `tui.inside` as the build's user, and return its result.

        Raises `StokerError`, whose message begins with `failure`.
        """
        request = bundle.request(function, arguments)
        done = self.run(self.inside_argv("calls"), stdin=request, timeout_s=wait_s)
        return bundle.result(done, failure)

    @abstractmethod
    def connect(self, argv: Sequence[str]) -> Channel:
        """Start a command with live streams, as the container's root."""

    @abstractmethod
    def copy_in(self, source: Path, target: str) -> None:
        """Copy a file or folder to the path `target`, owned by the build's user."""

    @abstractmethod
    def copy_out(self, source: str, target: Path) -> None:
        """Copy one file to the path `target`."""

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """Variables for every step, read anew each time. They may be secret: never store them."""

    @abstractmethod
    def state(self) -> str:
        """A few words, such as `running`, `exited (137)` or `gone`. Never raises."""

    @abstractmethod
    def shell(self) -> int:
        """Give this terminal a shell as the build's user. Returns its exit status."""

    @abstractmethod
    def remove(self) -> None:
        """Remove what `launch` made, and never a container of the user's own."""

    @abstractmethod
    def equivalent(self) -> str:
        """The command or manifest that does what `launch` does, masked. Needs no engine."""

    def equivalent_exec(self, *, as_root: bool) -> str:
        """Shell text that runs the command after it in what `equivalent` makes, with its input."""
        return ""

    def reclaim(self) -> None:  # noqa: B027
        """Give the user what root has left in the source. Call it after any step run as root."""

    def finish(self, succeeded: bool) -> None:  # noqa: B027
        """The run has ended: let go of what others are waiting for. Never raises."""
