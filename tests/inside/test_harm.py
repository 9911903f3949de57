"""What Stoker may do to a job and to a file. tests/differential compares whole builds."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.inside.harness import MIB, WHOLE, hogs, kill_at_once, write_files, write_jobs
from tests.rig import require_program, wait_for
from tui.base.errors import StokerError
from tui.inside.governor.safety import is_substitution
from tui.inside.linux import waiting

PYTHON = f"{sys.executable} -S"


def set_aside(build):
    folder = Path(build.runtime.placement.work).with_name("set-aside")
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def has_text(*paths):
    return all(path.exists() and path.read_text() for path in paths)


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_stop_sets_aside_half_written_files_and_nothing_else(start, source, tool):
    write_files(source, {"input": "mine", "rows": "old\n", "patched": "0123456789"})
    at_end = "import os, time; f = os.open('patched', os.O_WRONLY); os.lseek(f, 0, 2); "
    write_jobs(
        source,
        {
            "declared.o": "./hog -o declared.o 1 0 never",
            "opened": "./hog opened 1 0 never",
            "a": "exec 3>>rows; echo new >&3; echo finished > done -o input; sleep 600",
            "b": "(echo chatter; sleep 600) > log 2>&1",
            "c": f"{PYTHON} -B -c \"{at_end}os.write(f, b'+'); time.sleep(600)\"",
        },
    )
    build = start(jobs=5)
    step = build.begin(tool)
    wait_for(
        lambda: has_text(*(source / n for n in ("declared.o", "opened", "done", "log"))), "files"
    )
    wait_for(lambda: (source / "patched").read_text().endswith("+"), "the patch")
    build.link.stop()
    step.result(60)
    assert set_aside(build) == {"declared.o": "begin ", "opened": "begin "}
    assert build.said.count("Moved the half-written") == 2 and "set-aside/opened" in build.said
    left = {name: (source / name).read_text() for name in ("input", "rows", "log", "patched")}
    assert left == {
        "input": "mine",
        "rows": "old\nnew\n",
        "log": "chatter\n",
        "patched": "0123456789+",
    }
    assert (source / "done").exists() and not (source / "declared.o").exists()


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_a_file_that_is_being_rewritten_in_place_is_finished_first(start, source, ending):
    rewrite = (
        "import os, signal; text = open('words').read(); file = open('words', 'w'); "
        "os.kill(os.getpid(), signal.SIGSTOP); file.write(text.upper()); file.close()"
    )
    write_files(source, {"words": "mine", "rewrite.py": rewrite})
    write_jobs(source, {"out": f"{PYTHON} rewrite.py; sleep 600"})
    build = start()
    build.begin("make")
    wait_for(lambda: any(p.status() == psutil.STATUS_STOPPED for p in build.processes()), "it")
    build.wait_until(lambda view: view.running, "the job")
    time.sleep(1)
    build.link.stop() if ending == "stop" else build.keeper_and_agent()[1].kill()
    wait_for(lambda: not build.processes(), "the end")
    assert (source / "words").read_text() == "MINE"


def test_a_side_output_that_was_finished_as_the_agent_died_stays(start, source):
    makefile = "all: joined\n\tsleep 600\njoined:\n\t./hog -o part.o 0 0 open\n\tcp part.o $@\n"
    write_files(source, {"Makefile": makefile})
    build = start()
    build.begin("make")
    build.wait_until(lambda view: view.jobs and view.jobs[0].target == "part.o", "the job")
    agent = build.keeper_and_agent()[1]
    agent.suspend()
    (source / "open").touch()
    wait_for(lambda: build.processes("sleep"), "the next job")
    agent.kill()
    wait_for(lambda: not build.keeper_and_agent(), "the end")
    assert (source / "part.o").read_text() == WHOLE


def crash_after(build, step, last_moment):
    """Everything is killed before the agent has seen what happened in the last moment."""
    own = build.keeper_and_agent()
    for process in own:
        process.suspend()
    last_moment()
    kill_at_once(own + build.processes())
    with pytest.raises(StokerError):
        step.result(60)


@pytest.mark.parametrize("tool", ["make", "ninja"])
@pytest.mark.parametrize("option", ["-o", ""], ids=["declared", "opened"])
def test_a_crash_does_not_cost_a_finished_job_its_side_output(start, source, tool, option):
    joined = f"./hog {option} part.o 0 0 open && cp part.o joined"
    write_jobs(source, {"joined": joined, "cut.o": "./hog -o cut.o 0 0 end"})
    build = start(jobs=2)
    step = build.begin(tool)
    wait_for(lambda: "part.o" in build.journal and "cut.o" in build.journal, "the journal")

    def finish():
        (source / "open").touch()
        marker = source / {"make": "joined", "ninja": ".ninja_log"}[tool]
        wait_for(lambda: marker.exists() and re.search("end|joined", marker.read_text()), "it")

    crash_after(build, step, finish)
    (source / "end").touch()
    start().run(tool)
    assert [(source / name).read_text() for name in ("part.o", "cut.o")] == [WHOLE] * 2


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_crash_sets_aside_a_cut_output_although_other_jobs_finished_later(start, source, tool):
    """Ninja's log still has the entry of the earlier build, so it would accept half a file."""
    write_jobs(source, {"cut.o": "./hog -o cut.o 0 0 end", "other": "./hog other 0 0 open"})
    write_files(source, {"open": "", "end": ""})
    build = start(jobs=2)
    build.run(tool)
    for name in ("open", "end", "cut.o", "other"):
        (source / name).unlink()
    step = build.begin(tool)
    wait_for(lambda: "cut.o" in build.journal and has_text(source / "cut.o"), "the journal")

    def finish_the_other():
        (source / "open").touch()
        wait_for(lambda: len(build.processes("hog")) == 1, "the other job")
        time.sleep(0.2)

    crash_after(build, step, finish_the_other)
    assert "Moved the half-written cut.o" in start().said


def test_a_crash_keeps_the_earlier_content_of_a_target_that_is_made_again(start, source):
    makefile = "rows: input\n\t./hog -o part.o 0 0 open\n\tcat part.o >> $@\n"
    write_files(source, {"Makefile": makefile, "rows": "mine\n", "input": ""})
    os.utime(source / "rows", (1e9, 1e9))
    build = start()
    step = build.begin("make")
    wait_for(lambda: "part.o" in build.journal, "the journal")

    def finish():
        (source / "open").touch()
        wait_for(lambda: not build.processes(), "the end")

    crash_after(build, step, finish)
    start().run("make")
    assert (source / "part.o").read_text() == WHOLE
    assert (source / "rows").read_text() == "mine\n" + WHOLE * 2


def test_an_old_object_that_its_compiler_has_not_touched_stays(start, source):
    write_files(
        source,
        {"slow": "#!/bin/sh\nsleep 600\n", "a.o": "old", "Makefile": "all:\n\t./slow -o a.o\n"},
    )
    os.utime(source / "a.o", (1e9, 1e9))
    build = start()
    step = build.begin("make")
    build.wait_until(lambda view: view.running, "the job")
    build.link.stop()
    step.result(60)
    assert (source / "a.o").read_text() == "old"


def test_the_target_of_a_job_that_lost_a_process_is_made_again(start, source):
    """Make keeps a target when its own child, here the shell, was not what was killed."""
    recipe = "echo one >> $@; ./hog $@.tmp 0 0 open && echo two >> $@"
    makefile = f"all: new grown\nnew grown: rule\n\t{recipe}\n"
    write_files(source, {"Makefile": makefile, "rule": "", "grown": "zero\n"})
    os.utime(source / "grown", (1e9, 1e9))
    build = start(jobs=2)
    step = build.begin("make", "-k")
    build.wait_until(lambda view: view.running == 2 and len(build.processes("hog")) == 2, "jobs")
    for process in build.processes("hog"):
        process.kill()
    assert step.result(60).exit_code == 2
    assert set_aside(build) == {"new": "one\n"}
    (source / "open").touch()
    build.run("make")
    assert (source / "new").read_text() == "one\ntwo\n"
    assert (source / "grown").read_text() == "zero\none\none\ntwo\n"


HOG = "./hog -o probe.o 60 0 open"
NOT_TO_BE_ENDED = {
    "substitution": f"young:\n\t@echo $(shell {HOG} >/dev/null && echo on) > $@\n",
    "ignored": f"young:\n\t-{HOG}\n",
    "fallback": f"young:\n\t$(MAKE) inner || echo off\ninner:\n\t{HOG}\n",
    "configure": "young:\n\t./configure\n" + f"inner:\n\t{HOG}\n",
    "appending": f"young:\n\techo row >> rows; {HOG}\n",
    "appending-above": f"young:\n\techo row >> rows; $(MAKE) inner\ninner:\n\t{HOG}\n",
    "unknown": "young:\n\t./hog result 60 0 open\n",
}


@pytest.mark.parametrize("kind", NOT_TO_BE_ENDED)
def test_a_job_whose_failure_could_pass_unnoticed_is_only_held(start, source, kind):
    makefile = "all: old young\nold:\n\t./hog other 70 0 open\n" + NOT_TO_BE_ENDED[kind]
    write_files(source, {"Makefile": makefile, "configure": "#!/bin/sh\nmake inner\ntrue\n"})
    build = start(jobs=4)
    step = build.begin("make")
    build.wait_until(lambda view: view.memory_bytes > 125 * MIB, "both to grow")
    build.control(memory_bytes=100 * MIB)
    build.wait_until(lambda view: "memory has run out" in view.reason, "a hold")
    assert len(build.processes("hog")) == 2
    (source / "open").touch()
    assert step.result(60).exit_code == 0
    assert not build.notices


@pytest.mark.parametrize(("moves", "expected"), [("", False), ("moved", True)])
def test_a_substitution_is_known_before_make_has_closed_its_pipe(moves, expected):
    """This process stands in for make, with both ends open. A jobserver's pipe stays in place."""
    ends = os.pipe()
    script = "import os, sys; sys.argv[1] and os.dup(int(sys.argv[2])); print(); sys.stdin.read()"
    argv, pipe = [sys.executable, "-uc", script, moves, str(ends[1])], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, pass_fds=ends) as child:
        child.stdout.readline()
        child.stdout.close()
        assert is_substitution(child, psutil.Process()) == expected
    for end in ends:
        os.close(end)


def test_an_unknown_job_over_the_users_limit_ends_its_step_once(start, source):
    write_jobs(source, {"giant": "echo ran >> count; ./hog giant 120 300 never"})
    result = start(memory_bytes=80 * MIB).run("make", expect=1)
    assert "does not fit in memory even alone" in result.memory_failure
    assert (source / "count").read_text() == "ran\n"


def test_a_step_that_succeeds_after_an_eviction_fails_and_says_why(start, source):
    write_jobs(source, hogs(2, 60, 0, "open"))
    write_files(source, {"build.sh": "#!/bin/sh\nmake\ntrue\n"})
    build = start(jobs=2)
    step = build.begin("./build.sh", repeatable=True)
    build.wait_until(lambda view: view.memory_bytes > 115 * MIB, "both to grow")
    build.control(memory_bytes=100 * MIB)
    wait_for(lambda: build.notices, "the eviction")
    (source / "open").touch()
    result = step.result(60)
    assert result.exit_code == 1 and "went on as if nothing had happened" in result.doubt


def let_the_kernel_kill(build, cap, while_unwatched=lambda: None):
    """A neighbour takes the memory while the agent cannot act."""
    build.wait_until(lambda view: view.memory_bytes > 145 * MIB, "the job to grow")
    agent = build.keeper_and_agent()[1]
    agent.suspend()
    assert cap.spawn("./hog", "neighbour", 200, 0, cwd=build.source).wait(60) == 0
    assert cap.oom_kills
    (build.source / "open").touch()
    while_unwatched()
    agent.resume()


PROBING_PROJECT = """cmake_minimum_required(VERSION 3.10)
project(p NONE)
if(NOT DEFINED HAVE_IT)
  execute_process(COMMAND ${CMAKE_SOURCE_DIR}/hog probe.o 150 0 ${CMAKE_SOURCE_DIR}/open
                  RESULT_VARIABLE failed)
  set(HAVE_IT "${failed}" CACHE INTERNAL "")
  execute_process(COMMAND ${CMAKE_SOURCE_DIR}/hog next 0 0 ${CMAKE_SOURCE_DIR}/go-on)
endif()
file(WRITE ${CMAKE_SOURCE_DIR}/answer "${HAVE_IT}")
"""


@pytest.mark.parametrize("governed", [True, False], ids=["in-make", "configure-stage"])
def test_a_probe_that_the_kernel_killed_is_tried_again(start, source, capped, governed):
    require_program("cmake")
    write_files(source, {"CMakeLists.txt": PROBING_PROJECT, "Makefile": "all:\n\tcmake -B out\n"})
    cap = capped(320)
    build = start(cap=cap)
    argv = ["make"] if governed else ["cmake", "-B", "out"]
    step = build.begin(*argv, governed=governed, repeatable=True)
    let_the_kernel_kill(build, cap)
    wait_for(lambda: "Running the step again" in build.said, "the repeat")
    (source / "go-on").touch()
    assert step.result(60).exit_code == 0, build.text
    assert (source / "answer").read_text() == "0"


def test_a_wrong_answer_that_was_stored_fails_every_build_until_it_is_gone(start, source, capped):
    require_program("cmake")
    makefile = "out/CMakeCache.txt:\n\tcmake -B out\n"
    write_files(source, {"CMakeLists.txt": PROBING_PROJECT, "Makefile": makefile, "go-on": ""})
    cap = capped(320)
    build = start(cap=cap)
    step = build.begin("make")
    let_the_kernel_kill(build, cap, lambda: wait_for(lambda: not build.processes("cmake"), "cmake"))
    result = step.result(60)
    assert result.exit_code == 1 and "out/CMakeCache.txt may now hold a wrong" in result.doubt
    assert build.run("make", expect=1).doubt == result.doubt
    (source / "out/CMakeCache.txt").unlink()
    build.run("make")
    assert (source / "answer").read_text() == "0"


@pytest.mark.parametrize(
    "makefile",
    [
        "out:\n\t./hog probe 150 0 open && echo on > $@ || echo off > $@\n",
        "HAVE := $(shell ./hog probe 150 0 open && echo on)\nout:\n\techo $(HAVE) > $@\n",
    ],
    ids=["fallback", "substitution"],
)
def test_a_build_that_goes_on_after_a_kernel_kill_fails(start, source, capped, makefile):
    write_files(source, {"Makefile": makefile})
    cap = capped(320)
    build = start(cap=cap)
    step = build.begin("make")
    let_the_kernel_kill(build, cap, lambda: wait_for((source / "out").exists, "the target"))
    result = step.result(60)
    assert result.exit_code == 1 and "The kernel killed hog" in result.doubt


POOL = """import multiprocessing, os, time
def work(mib):
    held = b"x" * (mib << 20)
    while not os.path.exists("open"):
        time.sleep(0.05)
shared = b"x" * ({shared} << 20)
with multiprocessing.get_context("fork").Pool({workers}) as pool:
    pool.map(work, [{each}] * {workers})
open("out", "w").write("end")
"""


@pytest.mark.heavy
def test_a_pool_that_waits_for_a_killed_worker_is_ended_and_run_again(start, source, capped):
    write_files(source, {"pool.py": POOL.format(shared=0, workers=1, each=150)})
    cap = capped(330)
    build = start(cap=cap)
    step = build.begin(sys.executable, "pool.py", repeatable=True)
    let_the_kernel_kill(build, cap)
    assert step.result(120).exit_code == 0
    assert "has done nothing" in build.said and "Running the step again" in build.said


def test_one_job_is_a_serial_build_until_the_limit_is_raised(start, source, tool):
    write_jobs(source, hogs(3, 1, 0, "open"))
    build = start(jobs=1)
    step = build.begin(tool)
    view = build.wait_until(lambda view: view.running, "a job")
    assert (view.width, view.held, len(build.processes("hog"))) == (1, 0, 1)
    build.control(jobs=3)
    build.wait_until(lambda view: view.running == 3, "three jobs")
    assert "Restarting the build tool for 3 jobs" in build.said
    (source / "open").touch()
    assert step.result(60).exit_code == 0
    assert [path.read_text() for path in source.glob("*.o")] == [WHOLE] * 3


def test_a_restart_waits_for_a_job_that_it_does_not_know(start, source):
    write_jobs(source, {"a": "echo ran >> count; ./hog a 0 0 open", **hogs(2, 0, 0, "later")})
    build = start(jobs=1)
    step = build.begin("make")
    build.wait_until(lambda view: view.running, "a job")
    build.control(jobs=2)
    build.wait_until(lambda view: view.limit == 2 and "as soon as that is safe" in build.said, "it")
    (source / "open").touch()
    build.wait_until(lambda view: view.running == 2, "the restart")
    (source / "later").touch()
    assert step.result(60).exit_code == 0
    assert (source / "count").read_text() == "ran\n"


def test_several_goals_are_not_restarted_and_the_users_own_j_runs_them_at_once(start, source):
    write_jobs(source, hogs(2, 0, 0, "open"))
    build = start(jobs=1)
    step = build.begin("make", "job0.o", "job1.o")
    build.wait_until(lambda view: view.running, "a job")
    build.control(jobs=2)
    wait_for(lambda: "Stoker leaves to you" in build.said, "the notice")
    (source / "open").touch()
    assert step.result(60).exit_code == 0
    (source / "open").unlink()
    build.begin("sh", "-c", "make -B -j7 job0.o job1.o")
    build.wait_until(lambda view: view.running == 2, "both goals")


@pytest.mark.heavy
def test_a_starved_job_keeps_its_turn_and_a_drain_empties(start, source, cleanup):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    burn = "import os\nheld = b'x' * (40 << 20)\nwhile not os.path.exists('open'): pass\n"
    write_files(source, {"burn.py": burn})
    write_jobs(source, {n: f"{' '.join(one_cpu)} {PYTHON} burn.py; echo end > {n}" for n in "abcd"})
    build = start(jobs=1)
    step = build.begin("make", "-j4")
    build.wait_until(lambda view: view.held == 3 and view.jobs[0].memory_bytes > 40 * MIB, "one")
    for _ in range(2):
        rival = subprocess.Popen([*one_cpu, "sh", "-c", "while :; do :; done"])
        cleanup.callback(rival.wait)
        cleanup.callback(rival.kill)
    first, seen = build.views[-1].jobs[0].target, len(build.views)
    time.sleep(12)
    assert {(view.running, view.jobs[0].target) for view in build.views[seen:]} == {(1, first)}
    build.control(mode="drain")
    build.wait_until(lambda view: "draining" in view.reason, "the drain")
    (source / "open").touch()
    assert build.wait_until(lambda view: view.finished and not view.running, "it").held == 3
    build.control(mode="run")
    assert step.result(120).exit_code == 0


WAITERS = {
    "timeout": "timeout 600 ./hog waiter 0 0 open",
    "timed-compile": "timeout 600 ./hog -o waiter.o 0 0 open & ./hog waiter 0 0; wait",
    "watchdog": "(sleep 600; false) & ./hog waiter 0 0 open",
    "subprocess": f"{PYTHON} -c \"import subprocess; subprocess.run('./hog waiter 0 0 open'.split(), timeout=600)\"",  # noqa: E501
    "connection": "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; ./hog waiter 0 0 open'",
}


@pytest.mark.parametrize("kind", WAITERS)
def test_a_job_with_a_timer_or_a_connection_is_not_held_for_the_limit(start, source, cleanup, kind):
    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    waiter = WAITERS[kind].replace("{port}", str(server.getsockname()[1]))
    write_jobs(source, {**hogs(2, 30, 0, "open"), "waiter": waiter})
    build = start(jobs=3)
    build.begin("make")
    wait_for(lambda: has_text(source / "waiter"), "the waiter")
    build.wait_until(lambda view: view.memory_bytes > 60 * MIB, "the others to grow")
    build.control(jobs=1)
    view = build.wait_until(lambda view: view.held == 1 and "1 not held" in view.reason, "a hold")
    assert [job.target[:3] for job in view.jobs if job.held] == ["job"]


@pytest.mark.parametrize("sleep", ["time.sleep(600)", "select.select([], [], [], 600)"])
def test_a_timer_is_found_in_a_process_that_has_been_stopped(start, source, sleep):
    """On busy CPUs a process that polls may be awake when it is held, and show no timer then."""
    watch = f"import select, subprocess, time; subprocess.Popen('./hog waiter 0 0 open'.split()); {sleep}"  # noqa: E501
    write_jobs(source, {**hogs(2, 30, 0, "open"), "waiter": f'{PYTHON} -c "{watch}"'})
    build = start(jobs=3)
    build.begin("make")
    wait_for(lambda: has_text(source / "waiter"), "the waiter")
    (watcher,) = [p.parent() for p in build.processes("hog") if "waiter" in p.cmdline()]
    wait_for(lambda: waiting.sleeps_on(watcher.pid) == "timer", "its sleep")
    watcher.suspend()
    build.wait_until(lambda view: view.memory_bytes > 60 * MIB, "the others to grow")
    build.control(jobs=1)
    build.wait_until(lambda view: view.held == 1 and "1 not held" in view.reason, "a hold")


def test_a_failure_after_a_pause_mentions_the_pause(start, source):
    write_jobs(source, {"out": "timeout 3 ./hog out 0 0 never"})
    build = start()
    step = build.begin("make")
    (job,) = wait_for(lambda: build.processes("hog"), "the job")
    build.control(mode="pause")
    wait_for(lambda: job.status() == psutil.STATUS_STOPPED, "the pause")
    time.sleep(3)
    build.control(mode="run")
    assert "was paused for" in (held := step.result(60).harmful_hold) and "a timer" in held
    assert not build.run("make", "missing", expect=2).harmful_hold
