"""`stoker check`, as a user runs it."""

import subprocess

import pytest

from tests.checks.cases import case
from tests.checks.helpers import check_json, write
from tests.rig import require_program
from tests.rig.cli import stoker
from tests.standins import nvml
from tui.checks.facts import System
from tui.checks.fixes import fix_script, word_fix
from tui.checks.judgement import Fix
from tui.model.check import Check


@pytest.fixture
def no_make(checkout, tmp_path):
    """A make project, and a PATH with no make."""
    write(checkout, {"Makefile": "all:\n\ttrue\n"})
    return {"cwd": checkout, "env": {"PATH": str(write(tmp_path / "bin", {"other": ""}))}}


def test_a_folder_with_no_recipe_gets_a_survey_in_which_nothing_fails(checkout):
    rows = check_json(cwd=checkout, expect=0)
    groups = {"Machine", "Driver", "CUDA", "Docker", "Source", "Tools"}
    assert {row["group"] for row in rows.values()} == groups
    assert all(row["detail"] for row in rows.values())
    assert all(row["fix"] and row["why"] for row in rows.values() if row["status"] == "warn")


def test_a_failure_exits_1_with_its_reason_and_fix_until_it_is_skipped(no_make):
    said = stoker("check", expect=1, **no_make).stdout
    assert "make is not on PATH" in said
    assert "Why: A missing or unsuitable tool" in said
    assert "\x1b" not in said
    rows = check_json("--skip-check", "tool-make", expect=0, **no_make)
    assert rows["tool-make"]["status"] == "skip"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--skip-check", "cudn"], "Did you mean `cudnn`?"),
        (["--json", "--fix-script"], "Give one of them"),
        (["--source", "gone"], "gone"),
        (["--recipe", "padle"], "paddle"),
    ],
)
def test_bad_usage_is_one_message(checkout, arguments, says):
    done = stoker("check", *arguments, cwd=checkout, expect=2)
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_an_old_driver_and_old_gpus_are_judged_through_real_pynvml(checkout, tmp_path):
    env = nvml.environment(tmp_path, [nvml.Gpu(capability="7.0")], driver="535.104.05", cuda="12.2")
    flags = ["--image", "nvidia/cuda:13.0.0-devel-ubuntu24.04", "--gpus", "0,5"]
    rows = check_json(*flags, cwd=checkout, env=env, expect=1)
    assert "needs driver 580" in rows["cuda-driver"]["detail"]
    assert "capability 7.0" in rows["cuda-arch"]["detail"]
    assert rows["gpus"]["detail"] == "There is no GPU 5"
    assert {rows[name]["status"] for name in ("cuda-driver", "cuda-arch", "gpus")} == {"fail"}


def test_a_mismatched_driver_is_named_through_real_pynvml(checkout, tmp_path):
    env = nvml.environment(tmp_path, init=nvml.VERSION_MISMATCH)
    row = check_json("--gpus", "all", cwd=checkout, env=env, expect=1)["driver-version"]
    assert row["status"] == "fail"
    assert "Reboot" in row["fix"]


def test_the_fix_script_is_valid_shell_with_the_install_command(no_make):
    require_program("apt-get")
    script = stoker("check", "--fix-script", expect=1, **no_make).stdout
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    assert "\napt-get install -y make\n" in script


@pytest.mark.parametrize(
    ("manager", "is_root", "text"),
    [
        ("apt", False, "sudo apt-get install -y g++ patchelf"),
        ("dnf", False, "sudo dnf install -y gcc-c++ patchelf"),
        ("yum", True, "yum install -y gcc-c++ patchelf"),
        (None, True, "Install g++ and patchelf with this system's package manager."),
    ],
)
def test_a_fix_is_worded_for_the_distribution(manager, is_root, text):
    system = System(manager=manager, is_root=is_root)
    assert word_fix(Fix(install=("g++", "patchelf")), case("", "").context(), system)[0] == text


def test_only_an_administrators_harmless_commands_are_live_in_the_script():
    fix = Fix("Advice.", as_root=("first",), disruptive=("reboot",), as_user=("export A=1",))
    text, commands = word_fix(fix, case("", "").context(), System())
    row = Check(id="a", status="warn", detail="one\ntwo\rthree", fix=text, admin_commands=commands)
    passing = Check(id="b", status="pass", fix="other", admin_commands=("other",))

    lines = fix_script([row, row, passing]).splitlines()

    assert [line for line in lines if line and not line.startswith("#")] == ["set -eu", "first"]
    assert {"# sudo reboot", "# export A=1", "# two"} <= set(lines)


def test_names_from_the_checkout_stay_text(checkout):
    name = "a\x1b[2J\necho $(x) '.sh"
    write(checkout, {name: "true\r\n", "Makefile": "all:\n"})
    assert "\x1b" not in stoker("check", cwd=checkout).stdout
    script = stoker("check", "--fix-script", cwd=checkout).stdout
    mentions = [line for line in script.splitlines() if "$(x)" in line]
    assert mentions
    assert all(line.startswith("#") for line in mentions)
