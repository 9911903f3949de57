"""The console on one run, live or finished."""

import os
from typing import TYPE_CHECKING

from msgspec.structs import replace
from textual.geometry import Region

from tui.base.errors import StokerError
from tui.console import layout
from tui.console.actions import Commands
from tui.console.background import in_background
from tui.console.boards.machine import MachineBoard
from tui.console.canvas import Pane
from tui.console.controls import RunControls
from tui.console.dialogs import complain
from tui.console.header import Header, run_rows
from tui.console.line import Line
from tui.console.panes.checks import ChecksPane
from tui.console.panes.findings import FindingsPane
from tui.console.panes.gpus import GpusPane
from tui.console.panes.jobs import JobsPane
from tui.console.panes.launch import LaunchPane
from tui.console.panes.log import LogPane
from tui.console.panes.ram import RamPane
from tui.console.panes.result import ResultPane
from tui.console.panes.smoke import SmokePane
from tui.console.run_monitor import monitor_for
from tui.console.scene import Scene
from tui.runs.folder import RunFolder
from tui.runs.request import unseal
from tui.runs.state import RunState

if TYPE_CHECKING:
    from tui.telemetry.monitor import Monitor


def _most_telling(state: RunState) -> str:
    """The detail pane to show unasked."""
    if not state.is_live and state.state != "succeeded" and state.findings:
        return "findings"
    built = any(stage.name == "build" for stage in state.stages)
    if state.smoke and (state.is_live or not built or state.smoke.verdict != "passed"):
        return "smoke"
    return "jobs" if state.is_live else "result"


def _apart_from_clock(state: RunState) -> RunState:
    return replace(state, elapsed_s=0, stages=[], live=replace(state.live, elapsed_s=0))


def _calls_for_a_person(before: RunState, now: RunState) -> bool:
    new_notes = (note for note in now.notes if note not in before.notes)
    return (before.is_live and not now.is_live) or any(note.needs_person for note in new_notes)


class RunBoard(MachineBoard):
    header_rows = 4

    def __init__(self, run: RunFolder, *, readonly: bool = False) -> None:
        self.run = run
        self.scene = scene = Scene(run.state())
        scene.container_state = scene.state.live.container_state
        self._request = run.request()
        self._settings, plan = self._request.settings, self._request.plan
        self._repeatable = plan.builds and plan.recipe != "command"
        self._log = LogPane(run.log_path)
        self._controls = None if readonly else RunControls(self, run, scene, self._answered)
        self._unreadable = False
        panes = [
            ChecksPane(lambda: scene.state.checks),
            LaunchPane(scene, self._settings, plan),
            self._log,
            GpusPane(scene),
            RamPane(scene),
        ]
        details: list[Pane] = [
            JobsPane(scene),
            FindingsPane(lambda: scene.state.findings, self.show_line),
            *([SmokePane(scene)] if plan.smoke else []),
            ResultPane(scene, plan.artefact),
        ]
        super().__init__(Header(self._header_rows), panes, details, "log")
        self._show_most_telling()

    def _header_rows(self, width: int) -> list[Line]:
        return run_rows(self.scene, self.commands(), width, readonly=self._controls is None)

    def places(self, area: Region, active: str) -> layout.Places:
        return layout.run_places(area, active, self.gpu_count, (self.detail or self._log).share)

    def make_monitor(self, interval_s: float) -> "Monitor":

        return monitor_for(self.run, interval_s=interval_s)

    def begin(self) -> None:
        super().begin()
        if not self.scene.state.is_live:
            self._ask_container_state()

    def own_commands(self) -> Commands:
        if self._controls is None:
            return {}
        commands = self._controls.commands()
        if not self.scene.state.is_live and self._repeatable:
            commands["new_build"] = self._open_form
        return commands

    def _open_form(self) -> None:
        request, missing = unseal(self._request, os.environ)
        if missing:
            cause = f"This run used a secret, which Stoker does not store: {', '.join(missing)}."
            complain(self, StokerError(cause, "Leave, and type `stoker` in the checkout."))
        else:
            self.console_app.open_form(request.settings)

    def poll(self) -> bool:
        new_reading = self.poll_machine()
        before, state = self.scene.state, self._read_state()
        if state == before:
            if new_reading:
                self.header.redraw()
            return new_reading
        self.scene.state = state
        if state.is_live:
            self.scene.container_state = state.live.container_state
        elif before.is_live:
            self._ask_container_state()
        if self._settings.notify.bell and _calls_for_a_person(before, state):
            self.app.bell()
        if _most_telling(state) != _most_telling(before):
            self._show_most_telling()
            self.place_panes()
        self.header.redraw()
        if (
            _apart_from_clock(state) != _apart_from_clock(before)
            or self.detail is self.panes["result"]
        ):
            for name, pane in self.panes.items():
                if name not in ("log", "gpus"):
                    pane.redraw()
        return True

    def _answered(self) -> None:
        self.poll()
        self.redraw()

    def _read_state(self) -> RunState:
        """A folder that cannot be read is reported once, and the last state stays."""
        try:
            state = self.run.state()
        except (StokerError, OSError) as error:
            if not self._unreadable:
                complain(self, StokerError(f"Cannot read the run: {error}"))
            self._unreadable = True
            return self.scene.state
        self._unreadable = False
        return state

    def _show_most_telling(self) -> None:
        state = self.scene.state
        if self.active is not self.detail:
            self.detail = self.panes.get(_most_telling(state), self.detail)
        failed = state.findings[0] if state.state == "failed" and state.findings else None
        if failed and failed.offset is not None and self._log.window.cursor is None:
            self._log.jump(failed.offset)
        elif state.is_live and state.attempts > 1 and not state.smoke:
            self._log.follow()

    def _ask_container_state(self) -> None:
        def show(words: str) -> None:
            self.scene.container_state = words
            self.panes["launch"].redraw()

        placement = self.scene.state.placement
        if placement and placement.container:
            in_background(self, lambda: self.run.runtime().state(), show, lambda _: show("unknown"))
