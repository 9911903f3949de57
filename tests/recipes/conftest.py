import os
import re
import shutil
import subprocess

import pytest

from tests.recipes.trees import MINIATURES
from tests.rig import require_program, require_tool
from tests.rig.docker import docker_daemon, docker_engine  # noqa: F401
from tui.base import paths
from tui.telemetry import gpus
from tui.telemetry.model import Gpu, Gpus


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Sets the GPUs that planning in this process sees. There are none at first."""

    def set_gpus(*capabilities, cuda=None):
        devices = tuple(
            Gpu(index=index, uuid=f"GPU-{index}", name="Card", compute_capability=capability)
            for index, capability in enumerate(capabilities)
        )
        monkeypatch.setattr(gpus, "read_gpus", lambda: Gpus(devices=devices, cuda_version=cuda))

    set_gpus()
    return set_gpus


@pytest.fixture
def user_recipe():
    def write(name, text):
        path = paths.config_home() / "recipes" / f"{name}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def offline_pip(monkeypatch):
    """pip sees the rig's wheels alone, and `python3` is the rig's 3.10."""
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(require_tool("recipe-wheels/complete").parent))
    monkeypatch.setenv("PIP_NO_COMPILE", "0")
    for name in ("PIP_CONSTRAINT", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(require_tool("py310/bin")), prepend=os.pathsep)


@pytest.fixture
def torch_environment(tmp_path, offline_pip):
    """A venv of the user's, with a stand-in for PyTorch that is built for this machine's nvcc."""
    release = subprocess.check_output([require_program("nvcc"), "--version"], text=True)
    environment = tmp_path / "their-venv"
    create = ["python3", "-m", "venv", "--without-pip", "--system-site-packages", environment]
    subprocess.check_call(create)
    (packages,) = environment.glob("lib/*/site-packages")
    shutil.copytree(MINIATURES / "torch", packages, dirs_exist_ok=True)
    version = packages / "torch/version.py"
    cuda = re.search(r"release (\d+\.\d+)", release)[1]
    version.write_text(version.read_text().replace('"13.0"', f'"{cuda}"'))
    return environment
