import hashlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.rig import wait_for
from tests.rig.cli import COMMAND, detach, environment, folder, status, stoker, wait_for_end
from tests.rig.project import wait_for_jobs
from tui.model.plan import STAGES
from tui.supervisor.detach import wants_own_scope


def test_the_demo_goes_through_every_stage(tmp_path, where):
    done = stoker("demo", "--set", "quick=true", *where, cwd=tmp_path, expect=0)
    report = status(cwd=tmp_path)
    assert [(s["name"], s["status"]) for s in report["stages"]] == [(s, "done") for s in STAGES]
    assert (report["state"], report["findings"]) == ("succeeded", [])
    assert report["smoke"]["verdict"] == "passed"
    checksum = hashlib.sha256(Path(report["wheel"]).read_bytes()).hexdigest()
    record = json.loads(Path(report["wheel"] + ".json").read_text())
    assert checksum == report["sha256"] == record["sha256"]
    assert checksum in done.stdout
    assert "[ladder]" not in done.stdout
    assert record["options"] == {"quick": "true"}
    assert bool(record["image_digest"]) == bool(where)


def test_jobs_pause_drain_and_resume_lose_no_work(gated, where):
    def control(*words):
        return stoker(*words, cwd=gated.path, expect=0).stdout

    def is_still():
        jobs = [p for p in gated.processes() if "Building" in " ".join(p.info["cmdline"] or ())]
        # A shell whose child was stopped between vfork and exec waits for it, as if for a disk.
        frozen = (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)
        return jobs and all(job.info["status"] in frozen for job in jobs)

    run = detach("run", "--jobs", "4", *where, "--", "make", cwd=gated.path)
    wait_for_jobs(run, 4)
    control("jobs", "1")
    wait_for_jobs(run, 1)
    control("jobs", "3")
    wait_for_jobs(run, 3)

    assert "keeps" in control("pause")
    wait_for(is_still, "the jobs to freeze")
    paused = status(run)
    assert (paused["state"], paused["jobs"]["limit"]) == ("paused", 3)
    assert paused["memory"]["used_bytes"] > 0

    control("drain")
    gated.remove("hold")
    wait_for(lambda: any("end" in gated.lines(f"{n}.o") for n in range(6)), "a job to finish")
    wait_for_jobs(run, 0)
    assert not (gated.path / "linked").exists()

    control("resume")
    assert wait_for_end(run).state == "succeeded"
    assert sorted(gated.lines("started")) == [f"{n}.o" for n in range(6)]


def test_retry_continues_from_the_stage_that_failed(gated, where):
    gated.remove("hold")
    gated.touch("fail-build")
    failed = stoker("build", "--recipe", gated.recipe, *where, cwd=gated.path, expect=1)
    first = status(cwd=gated.path)
    assert (first["state"], first["stage"]) == ("failed", "build")
    assert f"stoker retry {first['id']}" in failed.stderr

    gated.remove("fail-build")
    stoker("retry", cwd=gated.path, expect=0)
    second = status(cwd=gated.path)
    assert gated.lines("stages") == ["setup", "configure", "build", "build", "install"]
    assert (second["id"], second["container"]) == (first["id"], first["container"])
    assert (second["state"], second["findings"]) == ("succeeded", [])
    assert "nothing is left" in stoker("retry", cwd=gated.path, expect=1).stderr


def test_a_second_run_on_a_tree_is_refused_with_a_pointer(gated, tmp_path):
    run = detach("run", "--", "make", cwd=gated.path)
    (tmp_path / "link").symlink_to(gated.path)
    refused = stoker("run", "--source", tmp_path / "link", "--", "true", expect=1)
    assert f"stoker attach {run}" in refused.stderr
    elsewhere = {"STOKER_HOME": str(tmp_path / "other")}
    assert "already" in stoker("run", "true", cwd=gated.path, env=elsewhere, expect=1).stderr
    assert len(json.loads(stoker("runs", "--json").stdout)["runs"]) == 1

    stoker("stop", run, expect=0)
    assert status(run)["state"] == "stopped"
    assert not gated.processes()
    assert "was stopped" in stoker("pause", run, expect=1).stderr
    stoker("run", "--", "true", cwd=gated.path, expect=0)


def test_a_command_with_no_live_run_to_act_on_names_the_one_that_is(gated):
    run = detach("run", "--", "make", cwd=gated.path)
    (below := gated.path / "below").mkdir()
    assert run in stoker("pause", cwd=below, expect=2).stderr
    stoker("run", "--source", below, "true", cwd=gated.path, expect=0)
    assert run in stoker("pause", cwd=gated.path, expect=1).stderr
    assert status(run)["state"] == "running"


def test_retry_says_that_it_does_not_read_a_changed_config(tmp_path):
    (config := tmp_path / "stoker.toml").write_text("jobs = 1")
    os.utime(config, (0, 0))
    stoker("run", "false", cwd=tmp_path, expect=1)
    assert "has changed" not in stoker("retry", cwd=tmp_path, expect=1).stderr
    config.write_text("jobs = 2")
    assert "has changed" in stoker("retry", cwd=tmp_path, expect=1).stderr


def test_the_log_is_whole_and_in_order(tmp_path, where):
    done = stoker("run", *where, "sh", "-c", "seq 300000; printf last >&2", cwd=tmp_path, expect=0)
    log = Path(status(cwd=tmp_path)["log"]).read_text()
    lines = [line for line in log.splitlines() if not line.startswith("[stoker] ")]
    assert lines == [*map(str, range(1, 300001)), "last"]
    assert done.stdout.startswith(log)


def test_a_finding_points_at_its_line_of_the_log(tmp_path):
    (tmp_path / "a.c").write_text("int main() { return nothing; }\n")
    (tmp_path / "Makefile").write_text("a: a.c\n")
    done = stoker("run", "--", "make", cwd=tmp_path, expect=1)
    report = status(cwd=tmp_path)
    (finding,) = report["findings"]
    log = Path(report["log"]).read_bytes()
    assert finding["cause"] == "compile-error"
    assert b"undeclared" in log.splitlines()[finding["line"] - 1]
    assert log[finding["offset"] :].startswith(b"a.c:1")
    assert "compile-error" in done.stderr


def test_a_variable_too_long_for_the_kernel_is_named(tmp_path):
    (tmp_path / "stoker.toml").write_text(f"[env]\nLONG = '{'x' * 200_000}'")
    stoker("run", "true", cwd=tmp_path, expect=1)
    assert status(cwd=tmp_path)["findings"][0]["cause"] == "argument-limit"


def test_escape_sequences_do_not_reach_the_terminal(tmp_path):
    done = stoker("run", "printf", r"a\033]0;title\007\033[2Jb\n", cwd=tmp_path, expect=0)
    assert "\nab\n" in done.stdout
    assert "\x1b" not in done.stdout


def test_ctrl_c_stops_the_run_that_a_plain_command_started(gated):
    command = [*COMMAND, "run", "--", "make"]
    with subprocess.Popen(command, cwd=gated.path, env=environment()) as process:
        wait_for(gated.ticks, "the build")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert status(cwd=gated.path)["state"] == "stopped"


def test_the_notify_command_hears_of_the_end(tmp_path):
    heard = tmp_path / "heard"
    (tmp_path / "stoker.toml").write_text("[notify]\ncommand = 'env > draft; mv draft heard'")
    run = detach("run", "--", "false", cwd=tmp_path)
    wait_for(heard.exists, "the command")
    assert run in heard.read_text()
    assert "failed" in heard.read_text()


def test_a_live_run_survives_the_removal_of_its_package(gated, tmp_path):
    installed = tmp_path / "site"
    shutil.copytree(Path(environment()["PYTHONPATH"]) / "tui", installed / "tui")
    run = detach("demo", "--set", "quick=true", cwd=tmp_path, env={"PYTHONPATH": str(installed)})
    for source in installed.rglob("*.py"):
        source.write_text("raise SystemExit('upgraded')")
    assert wait_for_end(run).state == "succeeded"
    assert not (folder(run).path / "code").exists()


@pytest.mark.parametrize(
    ("group", "lingering", "limited", "moves"),
    [
        ("user@1000.service/tmux-spawn-1.scope", False, None, True),
        ("user@1000.service/run-r1.scope", False, "user@1000.service/run-r1.scope", False),
        ("user@1000.service/builds.slice/a.scope", False, "user@1000.service/builds.slice", False),
        ("user@1000.service/tmux-spawn-1.scope", False, ".", True),
        ("session-4.scope", True, None, True),
        ("session-4.scope", True, "session-4.scope", False),
        ("session-4.scope", False, None, False),
        ("slurm/job_12/step_0", True, None, False),
    ],
)
def test_a_scope_is_taken_only_where_it_is_safer(tmp_path, group, lingering, limited, moves):
    """`tmp_path` stands in for /proc and for a cgroup2 mount."""
    users_slice = tmp_path / "cgroup/user.slice/user-1000.slice"
    (users_slice / group).mkdir(parents=True)
    if limited:
        (users_slice / limited / "memory.max").write_text(f"{8 << 30}\n")
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(f"0::/user.slice/user-1000.slice/{group}\n")
    (tmp_path / "self/mountinfo").write_text(f"1 0 0:1 / {tmp_path}/cgroup rw - cgroup2 none rw\n")
    assert wants_own_scope(lingering, str(tmp_path)) == moves
