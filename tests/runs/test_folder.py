import json
import shutil
import socket
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.rig.cli import detach, folder, status, stoker
from tui.base.secrets import Masker
from tui.runs import control, events
from tui.runs.folder import RunFolder
from tui.runs.recorder import Recorder

FORMAT_1 = Path(__file__).with_name("format-1")
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def lines_of(*recorded):
    return b"".join(msgspec.json.encode(event) + b"\n" for event in recorded)


@seeded
@given(junk=st.binary(), cut=st.integers(0, 300), position=st.integers(0, 300))
def test_the_reader_survives_any_bytes_between_good_events(tmp_path, junk, cut, position):
    run = RunFolder(tmp_path)
    damaged = lines_of(
        events.StageStarted(stage="build"), events.Sampled(), events.StepFinished(exit_code=1)
    )
    damaged = (damaged[:position] + junk + damaged[position:])[:cut]
    first, last = events.Noted(text="first"), events.RunEnded(state="failed", summary="last")
    run.events_path.write_bytes(lines_of(first) + damaged + b"\n" + lines_of(last))
    for path in (run.checkpoint_path, run.live_path, run.request_path):
        path.write_bytes(junk)
    state = run.state()
    assert (state.notes[0].text, state.state, state.summary) == ("first", "failed", "last")


def test_a_checkpoint_gives_the_same_state_as_the_events(tmp_path):
    run = RunFolder(tmp_path)
    recorder = Recorder(run, Masker({}))
    for number in range(500):
        recorder.record(events.Noted(text=str(number)))
        recorder.record(events.Sampled(memory_bytes=number * 7 % 400))
        if number == 480:
            recorder.checkpoint()
    from_checkpoint = run.state()
    run.checkpoint_path.unlink()
    assert from_checkpoint == run.state()
    assert (len(from_checkpoint.notes), from_checkpoint.peak_bytes) == (50, 399)


@pytest.fixture
def stored(stoker_home):
    """Runs as the first release wrote them. They are never written again."""
    shutil.copytree(FORMAT_1, stoker_home / "runs")
    return {run["state"]: run["id"] for run in json.loads(stoker("runs", "--json").stdout)["runs"]}


def test_runs_of_format_1_open_whole(stored, tmp_path):
    assert stored.keys() == {"succeeded", "failed", "interrupted"}
    for name in stored.values():
        run = folder(name)
        assert len(list(run.events())) == run.events_path.read_bytes().count(b"\n")
        assert run.settings().source == run.plan().source
        statuses = [stage.status for stage in run.state().stages]
        run.checkpoint_path.unlink()
        assert [stage.status for stage in run.state().stages] == statuses
        assert run.log_path.read_text() in stoker("attach", name).stdout
        stoker("report", name, cwd=tmp_path, expect=0)
    built = status(stored["succeeded"])
    assert built["smoke"]["verdict"] == "passed"
    assert built["wheel"].endswith(".whl")
    assert status(stored["failed"])["findings"][0]["cause"] == "compile-error"


def test_a_newer_format_is_refused_and_left_alone(stored):
    path = folder(stored["failed"]).request_path
    newer = path.read_text().replace('"format": 1', '"format": 2')
    path.write_text(newer)
    for command in ("status", "retry", "attach"):
        assert "Upgrade Stoker" in stoker(command, stored["failed"], expect=1).stderr
    listed = stoker("runs", expect=0)
    assert stored["succeeded"] in listed.stdout
    assert "Upgrade Stoker" in listed.stderr
    assert path.read_text() == newer


def test_the_control_socket_outlasts_bad_and_stalled_clients(gated):
    run = folder(detach("run", "--", "make", cwd=gated.path))

    def connect():
        client = socket.socket(socket.AF_UNIX)
        with run.socket_address() as address:
            client.connect(address)
        return client

    with connect():
        for message in (
            b"\xff\n",
            b'{"verb":"fly"}\n',
            b'{"verb":"jobs","value":-1}\n',
            b"[" * 4096,
        ):
            with connect() as client:
                client.sendall(message)
                assert json.loads(client.recv(1000))["ok"] is False
        assert control.send(run, "memory", "1 GiB") == "The memory budget is 1.0 GiB."
    assert run.state().controls.memory_bytes == 1 << 30
