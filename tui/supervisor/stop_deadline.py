"""Breaks the supervisor out of a wait, as Ctrl-C would, once its run has been told to end."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator

from tui.base.errors import Stopped

# Short work may finish first, so that an engine is not left with half a request.
WORK_TIMEOUT_S = 2.0
# For ending a step or removing a container. It runs out only if the engine hangs.
CLEANUP_TIMEOUT_S = 10.0
_SIGNAL_PERIOD_S = 0.2


class StopDeadline:
    """A wait can be on anything: a program, an engine's socket, a lock. A signal ends them all.

    `Stopped` is raised in the main thread, and only inside `within`.
    """

    def __init__(self) -> None:
        self._allowed_s: float | None = None
        self._since = time.monotonic()
        signal.signal(signal.SIGUSR1, self._raise_if_overdue)
        self._is_armed = False

    def arm(self) -> None:
        """Call it once, from any thread."""
        self._since, self._is_armed = time.monotonic(), True
        threading.Thread(target=self._signal_repeatedly, name="stop-deadline", daemon=True).start()

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """How long the main thread may stay in here once the deadline is armed."""
        outer_s = self._allowed_s
        self._since, self._allowed_s = time.monotonic(), seconds
        try:
            yield
        finally:
            self._since, self._allowed_s = time.monotonic(), outer_s

    def _signal_repeatedly(self) -> None:
        while main := threading.main_thread().ident:
            time.sleep(_SIGNAL_PERIOD_S)
            signal.pthread_kill(main, signal.SIGUSR1)

    def _raise_if_overdue(self, number: int, frame: object) -> None:
        if not self._is_armed or self._allowed_s is None:
            return
        # Code that is handling an exception is cleaning up, and gets the longer time.
        allowed_s = CLEANUP_TIMEOUT_S if sys.exc_info()[1] else self._allowed_s
        if time.monotonic() - self._since > allowed_s:
            self._since = time.monotonic()
            raise Stopped
