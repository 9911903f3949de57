"""In a live run, what the kernel saw counts for more than the log's text."""

import glob
import subprocess
from pathlib import Path

import pytest

from tests.rig import require_program
from tui.diagnosis import diagnose_text
from tui.diagnosis.evidence import conclude
from tui.model.governor import GovernorStatus, StepResult, Target

GIB = 1 << 30
KILLED = "ok\ng++: fatal error: Killed signal terminated program cc1plus\nmake: *** [a] Error 1\n"
WIDE = GovernorStatus(limit=32, budget_bytes=60 * GIB, limit_bytes=64 * GIB)


def read_matching(pattern):
    return b"\n".join(Path(path).read_bytes() for path in sorted(glob.glob(pattern))) or None


def concluded(log, governing=WIDE, read_file=read_matching, exit_code=2, **result):
    step = StepResult(exit_code=exit_code, **result)
    return conclude(diagnose_text(log), result=step, governing=governing, read_file=read_file)


@pytest.mark.parametrize(
    ("log", "exit_code", "oom_kills", "causes"),
    [
        (KILLED, 2, 1, ["oom"]),
        (KILLED, 2, 0, ["killed"]),
        (KILLED, 2, None, ["oom"]),
        ("", 137, 0, ["killed"]),
        ("", 137, 2, ["oom"]),
        ("make: *** [a] Error 1\n", 2, 1, ["oom"]),
        ("virtual memory exhausted: Cannot allocate memory\n", 2, 0, ["oom"]),
        ("a.cc:1:2: error: expected ';'\n", 2, 0, ["compile-error"]),
        ("a.cc:1:2: error: expected ';'\n", 2, 1, ["oom", "compile-error"]),
        ("all is well\n", 3, 0, ["unknown"]),
    ],
)
def test_the_counter_decides(log, exit_code, oom_kills, causes):
    assert [f.cause for f in concluded(log, exit_code=exit_code, oom_kills=oom_kills)] == causes


@pytest.mark.parametrize(
    ("exit_code", "said"),
    [(3, "exit status 3. "), (139, "139, which usually means the signal SIGSEGV")],
)
def test_a_silent_failure_says_how_the_step_ended(exit_code, said):
    [found] = concluded("", exit_code=exit_code, oom_kills=0)
    assert said in found.explanation


def test_the_fix_is_in_this_machines_terms():
    largest = (Target("attention.cu.o", 5 * GIB, 90),)
    [found] = concluded(KILLED, oom_kills=3, peak_bytes=63 * GIB, largest=largest)
    assert found.line == 2
    assert "3 processes" in found.explanation and "64 GiB" in found.explanation
    assert "attention.cu.o" in found.fix and "`--jobs 12`" in found.fix


def test_one_job_that_cannot_fit_is_not_told_to_use_fewer():
    [found] = concluded("", oom_kills=0, memory_failure="big.o needs more than 60 GiB")
    assert found.cause == "oom" and "big.o needs more" in found.explanation
    assert "--jobs" not in found.fix and "--memory" in found.fix


@pytest.mark.parametrize("merged", ["OFF", "ON"])
def test_cmakes_pointer_is_followed_into_the_external_projects_log(merged, tmp_path):
    require_program("cmake")
    require_program("cc")
    source = tmp_path / "my source"
    source.mkdir()
    (source / "a.c").write_text("#include <cudnn.h>\n")
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(outer NONE)\ninclude(ExternalProject)\n"
        'ExternalProject_Add(inner SOURCE_DIR "${CMAKE_SOURCE_DIR}" CONFIGURE_COMMAND ""\n'
        "  BUILD_COMMAND cc -nostdinc -I. -c <SOURCE_DIR>/a.c\n"
        f"  LOG_BUILD ON LOG_MERGED_STDOUTERR {merged})\n"
    )
    script = "cmake -B out . && cmake --build out 2>&1"
    log = subprocess.run(script, shell=True, cwd=source, capture_output=True, text=True).stdout
    [pointer] = diagnose_text(log)
    assert pointer.cause == "external-project"
    [found] = concluded(log, oom_kills=0)
    assert (found.cause, found.line) == ("cudnn-missing", pointer.line)
    assert "cudnn.h" in found.text and "inner-stamp/inner-build" in found.explanation


POINTER = "CMake Error at a.cmake:1 (message):\n  See also\n\n    /b/a-stamp/a-build-*.log\n"


@pytest.mark.parametrize("content", [None, b"nothing wrong\n", POINTER.encode()])
def test_a_pointer_that_leads_nowhere_stays(content):
    assert [f.cause for f in concluded(POINTER, read_file=lambda _: content)] == [
        "external-project"
    ]


def test_a_kill_inside_an_external_project_is_weighed_too():
    [found] = concluded(POINTER, read_file=lambda _: KILLED.encode(), oom_kills=0)
    assert found.cause == "killed"
