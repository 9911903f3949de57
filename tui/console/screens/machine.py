"""A screen that shows the machine's GPUs and RAM."""

from typing import TYPE_CHECKING

from tui.console.background import in_background
from tui.console.screens.base import ConsoleScreen

if TYPE_CHECKING:
    from tui.telemetry.monitor import Monitor


class MachineScreen(ConsoleScreen):
    _monitor: "Monitor | None" = None

    @property
    def gpu_count(self) -> int:
        return len(self.view.machine.gpus.devices)

    def make_monitor(self, interval_s: float) -> "Monitor":
        from tui.telemetry.monitor import Monitor

        return Monitor(interval_s=interval_s)

    def after_first_paint(self) -> None:
        interval_s = self.console_app.preferences.interval_s
        in_background(self, lambda: self.make_monitor(interval_s), self._watch)

    def _watch(self, monitor: "Monitor") -> None:
        self._monitor = monitor
        monitor.start()

    def on_unmount(self) -> None:
        if self._monitor:
            self._monitor.close()

    def poll_machine(self) -> bool:
        """True if there is a new reading."""
        if not self._monitor or (snapshot := self._monitor.snapshot()) is self.view.machine:
            return False
        if snapshot.time != self.view.machine.time and self.view.governor.limit:
            self.view.build_history.append(self.view.governor.memory_bytes)
        gpus, self.view.machine = self.gpu_count, snapshot
        if gpus != self.gpu_count:
            self.place_panes()
        self.panes["gpus"].redraw()
        self.panes["ram"].redraw()
        return True
