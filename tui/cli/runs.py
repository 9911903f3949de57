"""The commands that describe runs."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tui.base.errors import StokerError
from tui.base.text import format_duration, format_size
from tui.cli.options import Json, RunName
from tui.cli.output import print_findings, print_json, print_table, say

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder
    from tui.runs.state import RunState


def _limit(state: "RunState") -> int:
    return state.controls.jobs or state.live.governing.limit or state.last_limit


def _summary(run: "RunFolder", state: "RunState") -> dict[str, Any]:
    return {
        "id": run.id,
        "state": state.state,
        "stage": state.stage,
        "recipe": state.recipe,
        "runtime": state.runtime,
        "source": state.source,
        "host": state.host,
        "started": state.started,
        "elapsed_s": round(state.elapsed_s, 1),
        "summary": state.summary,
        "log": str(run.log_path),
        "wheel": state.wheel and state.wheel.path,
    }


def _details(state: "RunState") -> dict[str, Any]:
    governing = state.live.governing
    return {
        "sha256": state.wheel and state.wheel.sha256,
        "contents": state.inspected and state.inspected.contents,
        "built_with": state.inspected and state.inspected.built_with,
        "ccache": state.cache and {"hits": state.cache.hits, "misses": state.cache.misses},
        "container": state.placement and state.placement.container,
        "allocation": state.placement and state.placement.allocation,
        "launching": _launching(state),
        "mode": state.controls.mode,
        "governor": state.controls.governor,
        "progress": state.live.progress,
        "remaining_s": state.live.remaining_s,
        "remaining_range_s": state.live.remaining_range_s,
        "stalled": state.live.is_stalled,
        "trouble": state.live.trouble,
        "jobs": {
            "limit": _limit(state),
            "running": governing.running,
            "held": governing.held,
            "done": state.live.jobs_done,
            "total": state.live.jobs_total,
            "reason": governing.paused_for or governing.reason,
        },
        "memory": {
            "used_bytes": governing.memory_bytes,
            "budget_bytes": governing.budget_bytes,
            "peak_bytes": state.peak_bytes,
        },
        "stages": state.stages,
        "checks": state.checks,
        "findings": state.findings,
        "notes": [note.text for note in state.notes],
        "smoke": state.smoke,
    }


def _launching(state: "RunState") -> str | None:
    """Such as the place in a scheduler's queue."""
    progress = state.live.launching
    return progress.message if progress and state.is_live and state.stage == "launch" else None


def _describe_live(run: "RunFolder", state: "RunState") -> None:
    from tui.reports.progress_text import awaited_repeat, jobs_done, nested_projects, time_left

    live, governing = state.live, state.live.governing
    doing = [_launching(state) or state.step or state.stage or "starting"]
    held = state.placement.allocation if state.placement and state.stage != "launch" else None
    if live.progress is not None:
        doing.append(f"{int(live.progress * 100)}%")
    doing += filter(None, (jobs_done(live), nested_projects(live), time_left(live)))
    mode = "draining" if state.controls.mode == "drain" else state.state
    memory = format_size(governing.memory_bytes)
    if governing.budget_bytes:
        memory += f" of a budget of {format_size(governing.budget_bytes)}"
    remarks = (governing.paused_for, governing.reason, awaited_repeat(live))
    lines = [
        f"Run {run.id} is {mode} in {state.stage or 'check'}, "
        f"after {format_duration(state.elapsed_s)}.",
        *(f"  host    {host}" for host in [run.other_host(state)] if host),
        *([f"  job     {held.job} on {held.node}"] if held else []),
        *([f"  health  {live.trouble.text}"] if live.trouble else []),
        f"  step    {', '.join(doing)}",
        f"  jobs    {governing.running} running, {governing.held} held, limit {_limit(state)}",
        *(f"          {remark}" for remark in remarks if remark),
        f"  memory  {memory}",
        f"  log     {run.log_path}",
    ]
    say("\n".join(lines))
    print_findings(state.findings)


def status(
    run: RunName = None,
    json: Json = False,
    line: Annotated[bool, Option("--line", help="One short line, for tmux's status bar.")] = False,
) -> None:
    """Describe one run."""
    from tui.runs import catalog

    if line:
        from tui.reports.status_line import status_line

        # tmux runs this from a folder of its own, and would show an error as the status.
        latest = [catalog.find_run(run)] if run else catalog.runs_to_show()
        say(status_line(latest[0].state()) if latest else "")
        return
    found = catalog.find_run(run)
    state = found.state()
    if json:
        print_json(_summary(found, state) | _details(state))
    elif state.is_live:
        _describe_live(found, state)
    else:
        from tui.cli.watch import print_outcome

        print_outcome(found, state)


def runs(json: Json = False) -> None:
    """List your runs, newest first."""
    from tui.runs.catalog import list_runs

    readable = []
    for run in list_runs():
        try:
            readable.append((run, run.state()))
        except (StokerError, OSError) as error:
            say(f"stoker: {error}", error=True)
    if json:
        print_json({"runs": [_summary(run, state) for run, state in readable]})
    elif not readable:
        say("No runs yet. Try `stoker demo`, or `stoker build` in a checkout.")
    else:
        print_table(
            ["RUN", "STATE", "STAGE", "STARTED", "TIME", "RECIPE", "SOURCE"],
            (
                [
                    run.id,
                    state.state_word,
                    state.stage or "",
                    time.strftime("%Y-%m-%d %H:%M", time.localtime(state.started)),
                    format_duration(state.elapsed_s),
                    state.recipe,
                    state.source,
                ]
                for run, state in readable
            ),
        )
