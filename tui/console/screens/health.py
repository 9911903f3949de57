"""The header's last row: whether the run is healthy, and which keys help if it is not."""

from typing import NamedTuple

from tui.base.text import format_size
from tui.console.view_state import ViewState
from tui.reports.progress_text import awaited_repeat, nested_projects
from tui.runs.state import RunState

# How long a note that needs the user's attention stays in the header.
_NOTE_SHOWN_S = 600


class Health(NamedTuple):
    # A state that `theme.mark` knows.
    level: str
    text: str
    actions: tuple[str, ...] = ()


def health(view: ViewState) -> Health:
    return _while_live(view) if view.run.is_live else _at_end(view.run)


def _at_end(state: RunState) -> Health:
    if state.state == "succeeded" and state.is_adopted:
        return Health("skip", state.summary, ("show_result",))
    if state.state == "succeeded":
        if state.smoke and state.smoke.verdict == "unproven":
            return Health("warn", state.summary, ("show_smoke", "retry"))
        return Health("ok", state.summary or "Finished.", ("show_result",))
    if state.state == "failed" and state.findings:
        first = state.findings[0]
        # A cause with no line in the log, such as a failed check, is best described by the summary.
        words = first.title if first.line and first.title else state.summary or first.title
        return Health("failed", words, ("fix", "show_findings", "retry"))
    where_to_look = "show_checks" if any(c.status == "fail" for c in state.checks) else "next_error"
    actions = (where_to_look, "retry") if state.state == "failed" else ("retry",)
    return Health(state.state, state.summary or state.state.capitalize(), actions)


def _while_live(view: ViewState) -> Health:
    state, governor, memory = view.run, view.governor, view.machine.memory
    kept = format_size(governor.memory_bytes)
    if governor.paused_for:
        return Health("paused", f"Paused: {governor.paused_for}", ("stop",))
    if state.controls.mode == "pause":
        return Health("paused", f"Paused, and keeping {kept} of RAM.", ("resume", "drain"))
    trouble = state.live.trouble
    if trouble and trouble.kind == "stalled":
        where_to_look = "show_launch" if state.stage == "launch" else "show_jobs"
        return Health("critical", trouble.text, (where_to_look,))
    if trouble and trouble.kind == "silent":
        return Health("warn", trouble.text)
    if state.controls.mode == "drain":
        doing = f"Draining: {governor.running} still running" if governor.running else "Drained"
        return Health("paused", f"{doing}, with {kept} of RAM in use.", ("resume",))
    for note in reversed(state.notes):
        is_recent = state.elapsed_s - note.elapsed_s < _NOTE_SHOWN_S
        if note.needs_person and is_recent and note.topic != "stall":
            return Health("warn", note.text, ("show_jobs",))
    if state.smoke and state.smoke.verdict == "waiting":
        return Health("waiting", state.smoke.summary or "Waiting for free GPUs.", ("show_gpus",))
    if state.findings:
        first = state.findings[0]
        return Health("warn", f"Seen in the log: {first.title or first.cause}", ("show_findings",))
    if trouble and trouble.kind == "swapping":
        return Health("warn", trouble.text, ("fewer_jobs", "show_ram"))
    if memory.level != "ok":
        return Health(memory.level, memory.warning, ("fewer_jobs", "drain", "show_ram"))
    if trouble:
        return Health("warn", trouble.text, ("show_jobs",))
    if not state.controls.governor:
        return Health("warn", "The governor is off: memory can run out.", ("governor",))
    if awaited := awaited_repeat(state.live):
        return Health("waiting", awaited, ("show_jobs",))
    launching = state.live.launching if state.stage == "launch" else None
    doing = launching.message if launching else state.step
    return Health("ok", " · ".join(filter(None, ("Healthy", doing, nested_projects(state.live)))))
