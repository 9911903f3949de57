"""A new runtime is one folder and one line."""

import shutil

from tests.rig import ROOT
from tests.rig.cli import status, stoker
from tests.runtimes.support import project

NOTHING = """
from tui.runtimes.local import LocalRuntime


class NothingRuntime(LocalRuntime):
    def environment(self):
        return {"WHERE": "in the new runtime"}
"""
LINE = '    "nothing": RuntimeTraits("nothing:NothingRuntime"),\n'


def test_a_runtime_that_adds_nothing_is_checked_planned_run_and_cleaned(tmp_path):
    package = shutil.copytree(ROOT / "tui", tmp_path / "code/tui")
    (package / "runtimes/nothing").mkdir()
    (package / "runtimes/nothing/__init__.py").write_text(NOTHING)
    registry = package / "config/runtimes.py"
    registry.write_text(registry.read_text().replace("RUNTIMES = {\n", "RUNTIMES = {\n" + LINE))
    here = {"cwd": project(tmp_path), "env": {"PYTHONPATH": str(package.parent)}}
    command = ("--runtime", "nothing", "--", "printenv", "WHERE")

    shown = stoker("run", "--dry-run", *command, expect=0, **here).stdout
    printed = stoker("run", *command, expect=0, **here).stdout
    stoker("build", "--recipe", "tiny.toml", "--runtime", "nothing", "--dry-run", expect=0, **here)

    assert "export WHERE='in the new runtime'" in shown
    assert "in the new runtime" in printed
    assert status(**here)["runtime"] == "nothing"
    assert "Removed 1 of 1" in stoker("clean", "--older-than=0", "--yes", expect=0, **here).stdout
