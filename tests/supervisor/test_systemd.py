"""A real systemd user manager, in namespaces of the test's own. The test plays logind's part."""

import shlex
import subprocess

import pytest

from tests.rig import require_program, wait_for
from tests.rig.cli import COMMAND, environment
from tests.rig.engines import end_isolated, isolation, require_root
from tui.runs.catalog import list_runs

MACHINE = """
set -e
for private in /run /var/lib; do mount -t tmpfs tmpfs $private; done
export XDG_RUNTIME_DIR=/run/user/0 HOME=/run/home
mkdir -p /run/systemd/system /var/lib/systemd/linger $XDG_RUNTIME_DIR $HOME
trees=$(awk '$3 == "cgroup2" || $4 ~ /name=systemd/ {print $2}' /proc/mounts)
# within GROUP COMMAND...
within() {
    for tree in $trees; do mkdir -p $tree/user.slice/user-0.slice/$1; done
    sh -c 'for tree in $1; do echo $$ > $tree/user.slice/user-0.slice/$0/cgroup.procs; done
        shift; exec "$@"' "$1" "$trees" env "${@:2}"
}
within user@0.service /lib/systemd/systemd --user &
until systemctl --user start dbus.service 2>/dev/null; do sleep 0.1; done
# What is merely detached shows that the group really was emptied.
start="setsid -f sleep 1000; $STOKER run --detach -- make"
"""
PANE_CLOSES = """
systemd-run --user --scope --unit tmux-spawn-1 sh -c "$start"
systemctl --user stop tmux-spawn-1.scope
"""
LOGOUT = """
within session-1.scope sh -c "$start"
until [ -e 0.o.ticks ]; do sleep 0.1; done
kill -9 $(cat ${trees%%[[:space:]]*}/user.slice/user-0.slice/session-1.scope/cgroup.procs) || true
"""
AFTERWARDS = """
while grep -qs '^sleep.1000' /proc/[0-9]*/cmdline; do sleep 0.1; done
touch gone
sleep 2000
"""


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        pytest.param(PANE_CLOSES, "succeeded", id="tmux pane"),
        pytest.param(f"touch /var/lib/systemd/linger/root{LOGOUT}", "succeeded", id="lingering"),
        pytest.param(LOGOUT, "interrupted", id="not lingering"),
    ],
)
def test_a_run_outlives_its_cgroup_where_systemd_allows(gated, tmp_path, fault, ending):
    require_root()
    require_program("systemd-run")
    require_program("dbus-daemon")
    with isolation(f"stoker-systemd-{tmp_path.parent.name}") as isolated:
        machine = subprocess.Popen(
            [*isolated, "bash", "-c", MACHINE + fault + AFTERWARDS],
            cwd=gated.path,
            env=environment({"STOKER": shlex.join(COMMAND)}),
        )
        try:
            wait_for(
                lambda: machine.poll() is not None or (gated.path / "gone").exists(), "the fault"
            )
            (run,) = list_runs()
            gated.remove("hold")
            wait_for(lambda: not run.is_live(), "the run's end")
            assert run.state().state == ending
        finally:
            end_isolated(machine)
