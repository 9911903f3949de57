"""What a release offered keeps working. Each release is a `COMMIT.txt` in this folder."""

import filecmp
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.interface import interface
from tests.rig import ROOT, wait_for
from tests.rig.cli import environment, folder, status, stoker, wait_for_end
from tests.rig.project import supervisor_of, wait_for_jobs
from tui.recipes import install
from tui.runtimes.ownership import setup_key

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))


def test_everything_that_a_release_offered_is_still_offered():
    offered = {line for record in RELEASES for line in record.read_text().splitlines()}
    assert offered
    assert sorted(offered - set(interface())) == []


@pytest.fixture(params=[record.stem for record in RELEASES])
def start_with_release(request, tmp_path, gated):
    """Starts a build of `gated` with the release's own code, from the repository's history."""
    git = ["git", "-C", ROOT]
    shallow = subprocess.run([*git, "rev-parse", "--is-shallow-repository"], capture_output=True)
    if shallow.stdout.strip() != b"false":
        pytest.skip("needs a clone with the whole history")
    code = tmp_path / "release"
    code.mkdir()
    archive = subprocess.check_output([*git, "archive", request.param, "tui"])
    subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)

    def start(*flags):
        argv = [sys.executable, "-m", "tui", "build", "--detach", "--recipe", gated.recipe]
        env = environment({"PYTHONPATH": str(code)})
        run_id = subprocess.check_output([*argv, *flags], cwd=gated.path, env=env, text=True)
        run = folder(run_id.strip())
        assert not filecmp.dircmp(code / "tui", run.path / "code/tui").right_only, "not the release"
        return run.id

    return start


@pytest.mark.heavy
def test_a_run_that_a_release_started_is_controlled_and_finished(start_with_release, gated, where):
    run = start_with_release("--jobs", "1", *where)
    wait_for_jobs(run, 1)

    stoker("jobs", "3", run, expect=0)
    wait_for_jobs(run, 3)
    stoker("pause", run, expect=0)
    assert status(run)["state"] == "paused"
    stoker("resume", run, expect=0)
    gated.touch("0.o.free")
    wait_for(lambda: "end" in gated.lines("0.o"), "a finished job")
    stoker("stop", run, expect=0)
    assert status(run)["state"] == "stopped"

    gated.remove("hold")
    stoker("retry", run, expect=0)
    assert (gated.path / "linked").exists()
    assert gated.lines("started").count("0.o") == 1
    assert "succeeded" in stoker("report", run, "--output", "-", expect=0).stdout


def test_a_retry_cleans_up_after_a_killed_supervisor_of_a_release(start_with_release, gated):
    run = start_with_release("--jobs", "2")
    wait_for_jobs(run, 2)
    os.kill(supervisor_of(run).pid, signal.SIGKILL)
    assert wait_for_end(run).state == "interrupted"

    stoker("retry", run, "--detach", expect=0)
    wait_for_jobs(run, 2)
    gated.remove("hold")
    assert wait_for_end(run).state == "succeeded"
    gated.wait_until_empty()


def test_a_snapshot_from_the_first_release_still_holds_its_setup_steps():
    steps = [install.packages_step(["cmake"]), install.pip_step("python3")]
    assert [setup_key(step) for step in steps] == ["42e9c47e53b0", "9a4ef566b8c4"]
