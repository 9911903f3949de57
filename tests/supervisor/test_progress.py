import subprocess

import pytest

from tests.rig import require_program
from tui.model.governor import Controls
from tui.runs import events
from tui.supervisor import estimate
from tui.supervisor.progress import Progress


def fractions(lines):
    progress, seen = Progress(), []
    for line in lines:
        progress.feed(f"{line}\n".encode())
        seen.append(progress.fraction)
    return seen


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["g++ -c a.cc", "[  7%] Building CXX object a.o"], [None, 0.07]),
        (["  \x1b[32m[ 50%] Building"], [0.5]),
        (["[0/2] Re-checking globbed directories...", "[1/4] cc", "[2/3] cc"], [None, 0.25, 2 / 3]),
        (["[1 / 1] checking", "[1,000 / 4,000] Compiling", "[2,000 / 5,000] C"], [None, 0.25, 0.4]),
        (["[1/10] a", "[1/4] nested", "[2/4] nested", "[2/10] b"], [0.1, 0.1, 0.1, 0.2]),
        (["[ 10%] a", "[9/10] nested ninja", "[ 11%] b"], [0.1, 0.1, 0.11]),
        (["[100%] Built target a", "[  5%] a second build"], [1, 0.05]),
        (["[9/3] nonsense", "[999%] nonsense", "see [ 50%] here", "[0/0] x"], [None] * 4),
    ],
)
def test_marks(lines, expected):
    assert fractions(lines) == expected


def test_a_nested_make_may_count_through_the_outer_percentage():
    nested = [f"[{percent:3}%] Building nested" for percent in range(1, 101)]
    lines = ["[ 20%] Building outer", *nested[:50], "[ 21%] Building outer", *nested[50:]]
    assert set(fractions(lines)) == {0.20, 0.21}


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_a_real_external_project_moves_nothing(tmp_path, generator):
    require_program("cmake")
    require_program("ninja")

    def project(folder, steps, rest=""):
        folder.mkdir(exist_ok=True)
        outputs = [f"{folder.name}{n}" for n in range(steps)]
        rules = "".join(f"add_custom_command(OUTPUT {o} COMMAND touch {o})\n" for o in outputs)
        (folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\n{rules}"
            f"add_custom_target(work ALL DEPENDS {' '.join(outputs)})\n{rest}"
        )

    project(tmp_path / "inner", 7)
    project(
        tmp_path / "outer",
        30,
        "include(ExternalProject)\nExternalProject_Add(dep SOURCE_DIR ${CMAKE_SOURCE_DIR}/../inner"
        ' INSTALL_COMMAND "")\nadd_dependencies(work dep)\n',
    )
    build = tmp_path / "build"
    subprocess.run(["cmake", "-G", generator, "-B", build, tmp_path / "outer"], check=True)
    lines = subprocess.check_output(["cmake", "--build", build], text=True).splitlines()
    seen = dict(zip(lines, fractions(lines), strict=True))
    during_nested = {fraction for line, fraction in seen.items() if "Generating inner" in line}
    assert len(during_nested) == 1
    assert during_nested.pop() < 0.25
    assert fractions(lines) == sorted(fractions(lines))
    assert fractions(lines)[-1] == 1


def test_the_last_build_foretells_a_slow_end_and_its_pauses_do_not_count():
    curve = estimate.curves_of(
        [
            events.StepStarted(title="make", elapsed_s=5),
            events.Sampled(progress=0.9, elapsed_s=105),
            events.Controlled(controls=Controls(mode="pause"), elapsed_s=105),
            events.Controlled(controls=Controls(), elapsed_s=5105),
            events.StepFinished(exit_code=0, elapsed_s=6005),
        ]
    )["make"]
    assert estimate.remaining_s(0.9, 100, curve) == pytest.approx(900)
    assert estimate.remaining_s(0.9, 250, curve) == pytest.approx(1800)
    assert estimate.remaining_s(None, 400, curve) == 600
    assert estimate.remaining_s(0.9, 90, None) == pytest.approx(10)
    assert estimate.remaining_s(0.5, 90, None, lead_in_s=80) == pytest.approx(10)
    assert estimate.remaining_s(0.001, 90, None) is None


def test_a_retried_step_is_no_guide_to_a_whole_build():
    attempt = events.StepStarted(title="make")
    ends = [events.StepFinished(exit_code=code) for code in (2, 0)]
    assert estimate.curves_of([attempt, ends[0], attempt, ends[1]]) == {}
