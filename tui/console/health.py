"""Is the run healthy, and if not, what is there to press?"""

from typing import NamedTuple

from tui.base.text import format_size
from tui.console.scene import Scene
from tui.runs.state import RunState

# How long a note that asks for a person stays in the header.
_NOTE_S = 600


class Health(NamedTuple):
    # A state that `look.mark` knows.
    level: str
    text: str
    actions: tuple[str, ...] = ()


def health(scene: Scene) -> Health:
    return _while_live(scene) if scene.state.is_live else _at_end(scene.state)


def _at_end(state: RunState) -> Health:
    if state.state == "succeeded":
        if state.smoke and state.smoke.verdict == "unproven":
            return Health("warn", state.summary, ("show_smoke", "retry"))
        return Health("ok", state.summary or "Finished.", ("show_result",))
    if state.state == "failed" and state.findings:
        first = state.findings[0]
        # A cause with no line in the log, such as a failed check, is told best by the summary.
        words = first.title if first.line and first.title else state.summary or first.title
        return Health("failed", words, ("fix_nccl", "show_findings", "retry"))
    look = "show_checks" if any(c.status == "fail" for c in state.checks) else "next_error"
    actions = (look, "retry") if state.state == "failed" else ("retry",)
    return Health(state.state, state.summary or state.state.capitalize(), actions)


def _while_live(scene: Scene) -> Health:
    state, governing, memory = scene.state, scene.governing, scene.machine.memory
    kept = format_size(governing.memory_bytes)
    if governing.paused_for:
        return Health("paused", f"Paused: {governing.paused_for}", ("stop",))
    if state.controls.mode == "pause":
        return Health("paused", f"Paused, and keeping {kept} of RAM.", ("resume", "drain"))
    if state.controls.mode == "drain":
        doing = f"Draining: {governing.running} still running" if governing.running else "Drained"
        return Health("paused", f"{doing}, with {kept} of RAM in use.", ("resume",))
    for note in reversed(state.notes):
        if note.needs_person and state.elapsed_s - note.elapsed_s < _NOTE_S:
            return Health("warn", note.text, ("show_jobs",))
    if state.smoke and state.smoke.verdict == "waiting":
        return Health("waiting", state.smoke.summary or "Waiting for free GPUs.", ("show_gpus",))
    if state.findings:
        first = state.findings[0]
        return Health("warn", f"Seen in the log: {first.title or first.cause}", ("show_findings",))
    if memory.level != "ok":
        return Health(memory.level, memory.warning, ("fewer_jobs", "drain", "show_ram"))
    if not state.controls.governor:
        return Health("warn", "The governor is off: memory can run out.", ("governor",))
    launching = state.live.launching if state.stage == "launch" else None
    doing = launching.message if launching else state.step
    return Health("ok", f"Healthy · {doing}" if doing else "Healthy")
