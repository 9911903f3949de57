"""The limit, pause, drain and stop, on real build tools."""

import os
import sys

import psutil
import pytest

from tests.inside.harness import WHOLE, hogs, write_jobs
from tests.rig import require, wait_for
from tests.rig.engines import engine_folder


def test_the_limit_goes_down_and_up_and_no_work_is_lost(start, source, tool):
    write_jobs(source, hogs(8, 1, 0, "open"))
    build = start(jobs=4)
    step = build.begin(tool)
    build.wait_until(lambda view: (view.running, view.held) == (4, 4), "four of eight jobs")
    for limit in (1, 8):
        build.control(jobs=limit)
        wait_for(lambda limit=limit: build.states("hog")[0] == limit, f"{limit} jobs")
        view = build.wait_until(lambda v, limit=limit: v.running == v.limit == limit, "the report")
        assert view.reason == ("7 held: the limit is 1" if limit == 1 else "")
    assert sorted(job.target for job in view.jobs) == [f"job{n}.o" for n in range(8)]
    first = {process.pid for process in build.processes("hog")}
    build.control(mode="pause")
    wait_for(lambda: build.states("hog") == (0, 8), "the pause")
    # One whose child was stopped between vfork and exec waits for it, as if for a disk.
    frozen = (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)
    wait_for(lambda: all(p.status() in frozen for p in build.processes()), "the tool to stop")
    build.control(mode="run")
    wait_for(lambda: build.states("hog") == (8, 0), "the resumption")
    assert {process.pid for process in build.processes("hog")} == first
    (source / "open").touch()
    assert step.result(60).exit_code == 0, build.text


def test_drain_finishes_the_running_jobs_and_gives_their_memory_back(start, source):
    write_jobs(source, hogs(4, 40, 1000, "open"))
    build = start(jobs=2)
    step = build.begin("make")
    build.wait_until(lambda view: view.held == 2 and view.memory_bytes > 60 << 20, "two big jobs")
    build.control(mode="drain")
    build.wait_until(lambda view: "draining" in view.reason, "the drain")
    (source / "open").touch()
    view = build.wait_until(lambda view: view.finished == 2 and view.memory_bytes < 30 << 20, "RAM")
    assert (view.running, view.held) == (0, 2)
    build.control(mode="run")
    assert step.result(60).exit_code == 0


def test_a_job_that_only_looks_like_a_brief_shell_command_is_held(start, source):
    (source / "job.sh").write_text("./hog job$$.o 1 0 open\n")
    (source / "Makefile").write_text("all: a b c d\na b c d:\n\t@echo $@; . ./job.sh\n")
    build = start(jobs=2)
    step = build.begin("make")
    build.wait_until(lambda view: (view.running, view.held) == (2, 2), "two of four jobs")
    (source / "open").touch()
    assert step.result(60).exit_code == 0


def test_a_limit_beyond_the_tools_width_is_pointed_out(start, source):
    write_jobs(source, hogs(4, 0, 0, "open"))
    build = start(jobs=2)
    build.begin("make", "-j3")
    assert build.wait_until(lambda view: view.held == 1, "three jobs").width == 3
    build.control(jobs=4)
    wait_for(lambda: "started with 3" in build.said, "the notice")


@pytest.mark.parametrize("driver", ["shell", "xargs", "threads", "forced", "piped"])
def test_any_parallel_command_is_governed(start, source, driver):
    write_jobs(source, hogs(6, 1, 0, "open"))
    (source / "outer.mk").write_text("all:\n\t@cd . && $(MAKE) -j64\n")
    pool = (
        "import subprocess, concurrent.futures as f; list(f.ThreadPoolExecutor(6).map("
        "lambda n: subprocess.run(['./hog', '-o', f'job{n}.o', '1', '0', 'open']), range(6)))"
    )
    argv = {
        "shell": ["sh", "-c", "for n in 0 1 2 3 4 5; do ./hog -o job$n.o 1 0 open & done; wait"],
        "xargs": ["sh", "-c", "seq 0 5 | xargs -P6 -I@ ./hog -o job@.o 1 0 open"],
        "threads": [sys.executable, "-c", pool],
        "forced": ["make", "-f", "outer.mk"],
        "piped": ["sh", "-c", "make 2>&1 | tee log"],
    }[driver]
    build = start(jobs=3)
    step = build.begin(*argv)
    build.wait_until(lambda view: view.running + view.held == 6, "six jobs")
    build.control(jobs=2)
    wait_for(lambda: build.states("hog") == (2, 4), "two jobs")
    (source / "open").touch()
    assert step.result(60).exit_code == 0
    assert [path.read_text() for path in source.glob("*.o")] == [WHOLE] * 6


def test_ranks_are_never_held_but_can_be_paused_and_stopped(start):
    build = start(jobs=1, memory_bytes=20 << 20)
    ranks = "for n in 1 2 3; do ./hog rank$n 30 0 never & done; wait"
    step = build.begin("sh", "-c", ranks, governed=False)
    build.wait_until(lambda view: view.memory_bytes > 85 << 20, "three grown ranks")
    assert build.states("hog") == (3, 0)
    build.control(mode="pause")
    wait_for(lambda: build.states("hog") == (0, 3), "the pause")
    build.link.stop()
    assert step.result(60).exit_code == 143
    assert not build.processes()
    build.run("true", expect=143)


def test_ranks_under_any_command_are_known_by_their_variables(start):
    build = start(jobs=1)
    build.begin("sh", "-c", "for n in 0 1 2; do RANK=$n ./hog rank$n 30 500 never & done; wait")
    view = build.wait_until(lambda view: view.memory_bytes > 85 << 20, "three grown ranks")
    assert (view.running, view.held, build.states("hog")) == (0, 0, (3, 0))


def test_jobs_are_modest_and_the_kernels_first_choice(start, source):
    write_jobs(source, hogs(1, 0, 0, "never"))
    build = start()
    build.begin("make")
    (job,) = wait_for(lambda: build.processes("hog"), "the job")
    assert job.nice() >= 10
    assert tuple(job.ionice()) == (psutil.IOPRIO_CLASS_BE, 7)
    with open(f"/proc/{job.pid}/oom_score_adj") as score:
        assert int(score.read()) == 1000


@pytest.mark.parametrize("full", ["tree", "TMPDIR"])
def test_a_nearly_full_disk_pauses_the_build(start, source, cleanup, full):
    require(os.geteuid() == 0, "mounting a small disk needs root")
    disk = cleanup.enter_context(engine_folder("disk")) / "small"
    disk.mkdir()
    require(os.system(f"mount -t tmpfs -o size=20m tmpfs {disk}") == 0, "cannot mount a tmpfs")
    build = start()
    where = {"cwd": str(disk)} if full == "tree" else {"env": {"TMPDIR": str(disk)}}
    step = build.begin(source / "hog", source / "out", 0, 0, source / "open", **where)
    wait_for((source / "out").exists, "the job")
    (disk / "filler").write_bytes(bytes(39 << 19))
    assert str(disk) in build.wait_until(lambda view: view.paused_for, "the pause").paused_for
    assert build.views[-1].running == 0
    wait_for(lambda: build.notices, "the notice")
    assert build.notices[0].needs_person and "nearly full" in build.said
    (source / "open").touch()
    (disk / "filler").unlink()
    assert step.result(60).exit_code == 0
