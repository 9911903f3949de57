"""The user's Python environments, as their files show them. No program is run."""

import glob
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tui.base.versions import Version, version
from tui.recipes.loader import read_start


@dataclass(frozen=True)
class InstalledTorch:
    folder: Path
    version: str
    # Empty for a build without CUDA.
    cuda: Version


def active_python() -> str | None:
    """The interpreter of the active venv or conda environment, else `python3` on the PATH."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    candidates = [*(f"{prefix}/bin/python" for prefix in prefixes), "python3"]
    found = next(filter(None, map(shutil.which, candidates)), None)
    return found and os.path.abspath(found)


def locate_python(given: str, source: Path) -> str:
    """The path of an interpreter that was given by name, by path or by its environment's folder.

    Links are kept, since a venv's Python is one. What cannot be found is left for the checklist.
    """
    for base in (source, Path.cwd()):
        for path in (base / given / "bin/python", *([base / given] if "/" in given else [])):
            if path.is_file():
                return os.path.abspath(path)
    return shutil.which(given) or given


def package_folders(python: str) -> list[Path]:
    """Where an interpreter looks for packages, going by the usual layouts."""
    prefix = Path(python).parent.parent
    release = re.search(r"python3\.\d+", os.path.basename(os.path.realpath(python)))
    below = f"lib*/{release[0] if release else 'python3*'}/*-packages"
    venv = read_start(prefix / "pyvenv.cfg")
    prefixes = [prefix]
    if not venv:
        prefixes = [Path.home() / ".local", prefix / "local", prefix]
    elif re.search(r"include-system-site-packages\s*=\s*true", venv):
        prefixes += [Path(home).parent for home in re.findall(r"(?m)^home\s*=\s*(.+)", venv)]
    named = [Path(folder) for folder in os.environ.get("PYTHONPATH", "").split(":") if folder]
    return named + [
        Path(folder)
        for each in prefixes
        for folder in sorted(glob.glob(f"{glob.escape(str(each))}/{below}"))
    ]


def has_module(python: str, name: str) -> bool:
    """An editable install leaves only its metadata among the packages."""
    patterns = (name, f"{name}.py", f"{name}-*.dist-info", f"{name}.egg-link")
    return any(any(folder.glob(each)) for folder in package_folders(python) for each in patterns)


def find_torch(python: str) -> InstalledTorch | None:
    for folder in package_folders(python):
        facts = dict(
            re.findall(r"(?m)^(\w+)\b.*= *['\"](.*)['\"]", read_start(folder / "torch/version.py"))
        )
        if "__version__" in facts:
            cuda = version(facts.get("cuda", ""))[:2]
            return InstalledTorch(folder / "torch", facts["__version__"], cuda)
    return None
