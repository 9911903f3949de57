import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig import require_tool
from tui import inside
from tui.inside.ladder.protocol import RECORD_PREFIX
from tui.runtimes import bundle, layout
from tui.runtimes.execution import ClientExecution


def test_every_module_loads_on_python_3_6_with_no_site_packages():
    names = [name.removesuffix(".py").removesuffix("/__init__") for name in bundle.files()]
    modules = [f"stoker_inside.{name.replace('/', '.')}" for name in names if name != "__init__"]
    program = (
        f"import os, runpy; script = {inside.START_SCRIPT!r}; "
        "runpy.run_path(script)['_load_package'](os.path.dirname(script)); "
        f"import {', '.join(modules)}"
    )
    subprocess.run([require_tool("py36/bin/python"), "-B", "-I", "-S", "-c", program], check=True)


def test_the_bundle_fits_in_a_kubernetes_config_map():
    assert sum(len(text.encode()) for text in bundle.files().values()) < 900_000


def test_the_survey_gives_the_whole_module_path_without_the_bundle(tmp_path):
    argv = [sys.executable, inside.START_SCRIPT, "ladder.survey"]
    line = subprocess.check_output(argv, env={"PYTHONPATH": str(tmp_path)}, text=True)
    path = json.loads(line.removeprefix(RECORD_PREFIX))["path"]
    assert path[0] == str(tmp_path)
    assert os.path.dirname(inside.START_SCRIPT) not in path


@pytest.mark.parametrize("module", ["agent.main", "agent.server", "agent.relay"])
def test_the_agent_imports_nothing_for_the_probes_or_the_ladder(module):
    """Its processes count against the build's memory limit."""
    program = (
        f"import os, runpy, sys; script = {inside.START_SCRIPT!r}; "
        "runpy.run_path(script)['_load_package'](os.path.dirname(script)); "
        f"import stoker_inside.{module}; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-BIS", "-c", program], text=True).split()
    unwanted = ("subprocess", "mmap", "stoker_inside.probes", "stoker_inside.ladder")
    assert not set(unwanted) & set(loaded)


def test_installing_again_restores_a_deleted_file(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "BASE", str(tmp_path))
    assert bundle.install(ClientExecution, sys.executable).ok
    copy = Path(bundle.container_folder())
    (copy / "ladder/rank.py").unlink()

    assert bundle.install(ClientExecution, sys.executable).ok

    found = {str(p.relative_to(copy)): p.read_text() for p in copy.rglob("*") if p.is_file()}
    assert found == bundle.files()
