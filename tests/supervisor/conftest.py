import subprocess

import pytest

from tests.rig import ROOT, require_program


@pytest.fixture
def stepped_clock(tmp_path):
    """The environment of a process whose wall clock can be stepped, and the function to step it."""
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    source = ROOT / "tests/standins/clock.c"
    subprocess.run(
        [require_program("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    env = {"LD_PRELOAD": str(library), "STANDIN_CLOCK": str(offset)}
    return env, lambda seconds: offset.write_text(str(seconds))
