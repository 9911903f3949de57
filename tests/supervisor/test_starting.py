"""Faults between the command and the first stage."""

import shutil
import signal
import subprocess

import psutil
import pytest

from tests.rig import ROOT, wait_for
from tests.rig.cli import COMMAND, environment, status, stoker
from tests.rig.project import has_ended


@pytest.fixture
def damaged(tmp_path):
    """Puts code at the end of a module in a copy of Stoker, and gives the environment to run it."""

    def damage(module, code):
        shutil.copytree(ROOT / "tui", tmp_path / "site/tui")
        with (tmp_path / "site/tui" / module).open("a") as file:
            file.write(code)
        return {"PYTHONPATH": str(tmp_path / "site")}

    return damage


def test_a_supervisor_that_cannot_be_imported(tmp_path, stoker_home, damaged):
    env = damaged("supervisor/main.py", "import a_lost_dependency")
    done = stoker("run", "--detach", "true", cwd=tmp_path, env=env, expect=1)
    assert "a_lost_dependency" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(stoker_home.glob("runs/*"))


def test_a_runtime_that_cannot_be_made_fails_the_run_with_its_cause(tmp_path, damaged):
    env = damaged("runtimes/local.py", "raise StokerError('No such engine.')")
    assert "No such engine." in stoker("run", "true", cwd=tmp_path, env=env, expect=1).stderr
    assert status(cwd=tmp_path)["state"] == "failed"


def test_ctrl_c_while_the_supervisor_starts_leaves_nothing(tmp_path, stoker_home, damaged):
    mark = tmp_path / "starting"
    slow = f"sys.stdin.read(); open({str(mark)!r}, 'w'); threading.Event().wait(120)"
    env = environment(damaged("supervisor/main.py", slow))
    with subprocess.Popen([*COMMAND, "run", "true"], cwd=tmp_path, env=env) as process:
        wait_for(mark.exists, "the supervisor")
        (supervisor,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    wait_for(lambda: has_ended(supervisor), "its end")
    assert not list(stoker_home.glob("runs/*"))
