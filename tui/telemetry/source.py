"""Where a monitor's readings come from."""

from typing import Protocol

from tui.telemetry.model import Gpus, Memory


class Source(Protocol):
    """Readings with no history. One thread calls `gpus`, and another calls `memory`."""

    host: str
    remote: bool

    def gpus(self, wait_s: float) -> Gpus:
        """Readings that take longer than `wait_s` may come with the next call."""

    def memory(self, wait_s: float) -> Memory: ...

    def close(self) -> None:
        """Called by the thread that asks for GPUs."""
