import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.inside.harness import Build, Cap
from tests.rig import require, require_program, require_tool
from tests.rig.engines import child_cgroup

MEMORY_CGROUPS = Path("/sys/fs/cgroup/memory")


@pytest.fixture(scope="session")
def hog(tmp_path_factory):
    program = tmp_path_factory.mktemp("hog") / "hog"
    source = Path(__file__).with_name("hog.c")
    subprocess.run([require_program("cc"), "-O1", "-o", program, source], check=True)
    return program


@pytest.fixture
def source(tmp_path, hog):
    folder = tmp_path / "source"
    folder.mkdir()
    shutil.copy(hog, folder)
    return folder


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def capped(cleanup):
    """Makes a real memory cap of so many MiB."""

    def make(mib):
        require(os.access(MEMORY_CGROUPS, os.W_OK), "needs root and a version 1 memory cgroup")
        path = cleanup.enter_context(child_cgroup(f"stoker-cap-{os.urandom(4).hex()}"))
        return Cap(Path(f"{MEMORY_CGROUPS}{path}"), mib)

    return make


@pytest.fixture
def start(source, cleanup, monkeypatch):
    """Starts an agent with the given controls."""
    for name in ("MAKEFLAGS", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"):
        monkeypatch.delenv(name, raising=False)

    def make(jobs=None, memory_bytes=None, source=source, **options):
        build = Build(source, **options)
        cleanup.callback(build.close)
        build.control(jobs=jobs, memory_bytes=memory_bytes)
        build.link.start()
        return build

    return make


@pytest.fixture(params=["make", "make44/bin/make", "ninja", "ninja113/bin/ninja"])
def tool(request):
    """The system's make and ninja, and the newer ones."""
    return (require_tool if "/" in request.param else require_program)(request.param)
