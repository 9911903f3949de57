"""Summaries, between real processes. Every file here lies in the test's own folder."""

import contextlib
import fcntl
import getpass
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.rig import require, uids_with_no_account
from tests.rig.cli import environment
from tui.model.governor import GovernorStatus, Job
from tui.runs import public
from tui.runs.state import Live, RunState

PUBLISHER = """
import os, sys
from tui.runs import public
from tui.runs.state import RunState
if len(sys.argv) > 2: os.setuid(int(sys.argv[2]))
public.publish(RunState(id=sys.argv[1], recipe="paddle", stage="build"))
print(flush=True); sys.stdin.read()
"""
LOCKER = """
import fcntl, sys
files = [open(path, "r+") for path in sys.argv[1:]]
for file in files: fcntl.lockf(file, fcntl.LOCK_EX)
print(flush=True); sys.stdin.read()
"""


@contextlib.contextmanager
def running(code, *arguments):
    argv = [sys.executable, "-c", code, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env=environment(), stdin=pipe, stdout=pipe) as child:
        assert child.stdout.readline()
        yield child


@pytest.fixture
def place(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setenv("STOKER_PUBLIC", folder)
        yield Path(folder)
        public.withdraw("mine")


def ids():
    return [run.id for run in public.list_public()]


def test_a_summary_has_the_figures_and_nothing_private(place):
    governing = GovernorStatus(
        limit=8, running=6, held=2, memory_bytes=99, jobs=(Job(target="x.o"),)
    )
    state = RunState(
        id="mine",
        recipe="/home/me/private/recipe.toml",
        source="/home/me/private",
        step="make TOKEN=private",
        stage="build",
        live=Live(governing=governing, progress=0.5),
    )
    public.publish(state)
    (run,) = public.list_public()
    assert (run.owner, run.stage, run.progress) == (getpass.getuser(), "build", 0.5)
    assert (run.jobs_limit, run.jobs_running, run.jobs_held, run.memory_bytes) == (8, 6, 2, 99)
    check = "from tui.runs.public import *; assert list_public()[0].id == 'mine'"
    subprocess.run([sys.executable, "-c", check], env=environment(), check=True)

    (file,) = place.iterdir()
    assert "private" not in file.read_text()
    assert "x.o" not in file.read_text()
    state.end("succeeded", "")
    public.publish(state)
    assert not list(place.iterdir())


def test_a_killed_run_disappears_and_no_reader_can_revive_it(place):
    with running(PUBLISHER, "theirs") as child:
        assert ids() == ["theirs"]
        child.kill()
    (file,) = place.iterdir()
    with file.open() as reader:
        fcntl.flock(reader, fcntl.LOCK_EX)
        assert ids() == []
    public.publish(RunState(id="mine"))
    assert not file.exists(), "its owner's next run sweeps it up"


def test_a_summary_that_was_removed_comes_back(place):
    public.publish(RunState(id="mine"))
    next(place.iterdir()).unlink()
    public.publish(RunState(id="mine"))
    assert ids() == ["mine"]


def test_an_unusable_place_costs_the_run_nothing(place, monkeypatch):
    (place / "file").touch()
    monkeypatch.setenv("STOKER_PUBLIC", str(place / "file" / "below"))
    public.publish(RunState(id="mine"))
    assert ids() == []


def test_two_users(place):
    require(os.geteuid() == 0, "needs root, to be two users")
    uids = uids_with_no_account()
    first, second = next(uids), next(uids)
    with running(PUBLISHER, "first", first), running(PUBLISHER, "second", second):
        public.publish(RunState(id="mine"))
        owners = {run.id: run.owner for run in public.list_public()}
    assert owners == {"first": str(first), "second": str(second), "mine": "root"}


def test_bad_files_are_passed_over_and_text_is_made_harmless(place, tmp_path):
    contents = {
        "claims": json.dumps({"id": "a\x1b[2J\nb", "owner": "someone-else"}).encode(),
        "long": json.dumps({"id": "x" * 100}).encode(),
        "range": b'{"id": "range", "progress": 1e300}',
        "deep": b'{"id": "deep", "x": ' + b"[" * 2000,
        "bytes": b'{"id": "\xff"}',
        "huge": b"",
        "open-to-all": b'{"id": "open"}',
    }
    files = [place / f"stoker-run-{name}" for name in contents] + [tmp_path / "elsewhere"]
    for file, content in zip(files, [*contents.values(), b'{"id": "linked"}'], strict=True):
        file.write_bytes(content)
        file.chmod(0o666 if "open" in file.name else 0o644)
    os.truncate(place / "stoker-run-huge", 1 << 34)
    (place / "stoker-run-link").symlink_to(files[-1])
    os.link(files[0], place / "stoker-run-twice")
    os.mkfifo(place / "stoker-run-fifo")
    (place / "stoker-run-folder").mkdir()
    with running(LOCKER, *files):
        found = public.list_public()
    assert [(run.id, run.owner) for run in found] == [("a b", getpass.getuser())]
