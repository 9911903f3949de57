"""What a user sees between an eviction and the repeat, which may be a long time."""

import pytest

from tests.inside.harness import MIB, hogs, write_jobs
from tests.rig import require_program, wait_for
from tests.rig.cli import detach, folder, stoker, wait_for_end
from tui.console.screens.health import health
from tui.console.view_state import ViewState


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_job_that_stoker_ended_is_not_shown_as_the_builds_failure(source, tool):
    require_program(tool)
    write_jobs(source, hogs(2, 80, 0, "open"))
    run = folder(detach("run", "--jobs", "2", "--", tool, cwd=source))
    try:
        wait_for(lambda: run.state().live.governing.memory_bytes > 155 * MIB, "both to grow")
        stoker("memory", "130M", run.id, expect=0)
        wait_for(lambda: any(s in run.log_path.read_text() for s in ("Killed", "FAILED")), "it")
        seen_s = run.state().elapsed_s
        state = wait_for(lambda: (now := run.state()).elapsed_s > seen_s + 3 and now, "a while")

        assert not state.findings
        assert "It runs again after the others" in health(ViewState(state)).text
        assert "It runs again after the others" in stoker("status", run.id).stdout
    finally:
        (source / "open").touch()
    assert wait_for_end(run.id).state == "succeeded"
    assert '"cause"' not in (run.path / "events.jsonl").read_text()
