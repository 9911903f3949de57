import shlex
import subprocess
import sys

from tests.reports.recorded import write_run
from tests.rig import require_program, wait_for
from tests.rig.cli import COMMAND, environment
from tui.model.finding import Finding
from tui.model.governor import Controls, GovernorStatus
from tui.reports.status_line import status_line
from tui.runs.state import Live, RunState


def building(**changes):
    governing = GovernorStatus(limit=32, running=24, held=8, memory_bytes=96 << 30)
    live = Live(governing=governing, progress=0.429, remaining_s=3900)
    return RunState(id="r", recipe="paddle", stage="build", elapsed_s=75, live=live, **changes)


def test_running():
    assert status_line(building()) == "paddle build 42% | 24/32 jobs, 8 held | 96 GiB | 1h05m left"


def test_a_paused_run_promises_no_end():
    line = status_line(building(state="paused", controls=Controls(mode="pause")))
    assert line == "paddle build 42% | PAUSED | 24/32 jobs, 8 held | 96 GiB | 1m15s"


def test_ended():
    assert status_line(building(state="succeeded")) == "paddle succeeded | 1m15s"
    failed = building(state="failed", findings=(Finding(cause="host-oom"),))
    assert status_line(failed) == "paddle FAILED in build | host-oom | 1m15s"


def test_nothing_that_tmux_would_obey():
    line = status_line(RunState(id="r", recipe="#[fg=red]#(id)\n\x1b[1m#{pid}"))
    assert line == "[fg=red](id) {pid} starting | 0s"


def test_imports_nothing_heavy():
    code = "import sys, tui.reports.status_line; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    heavy = {"textual", "docker", "pynvml", "psutil", "plumbum", "rich", "requests", "jinja2"}
    assert not heavy & set(loaded.split())


def test_in_a_real_status_bar(tmp_path):
    """One tmux draws the bar, inside another whose screen can be read."""
    run = write_run()
    events = run.events_path.read_text()
    run.events_path.write_text(events.replace('"recipe":"paddle"', '"recipe":"#[bold]#{pid} 9%Y"'))
    (tmp_path / "conf").write_text(
        "set -g status-interval 1\nset -g status-right-length 90\n"
        f"set -g status-right '#({shlex.join(COMMAND)} status --line {run.id})'\n"
    )
    inner, outer = ([require_program("tmux"), "-S", name] for name in ("inner", "outer"))

    def tmux(*argv):
        return subprocess.run(argv, cwd=tmp_path, env=environment(), capture_output=True, text=True)

    nested = shlex.join(["env", "-u", "TMUX", *inner, "-f", "conf", "new", "sleep 600"])
    try:
        tmux(*outer, "-f", "/dev/null", "new", "-d", "-x", "140", nested)
        expected = "[bold]{pid} 9%Y FAILED in smoke | nccl-shm | 2h00m"
        wait_for(lambda: expected in tmux(*outer, "capture-pane", "-p").stdout, "the status line")
    finally:
        tmux(*inner, "kill-server")
        tmux(*outer, "kill-server")
