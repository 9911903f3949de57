"""nvcc and the host compiler behind it. `root` is where `/` is."""

import glob
import os
import re
from typing import List, Optional

from ..linux.files import read_text
from .libraries import DEFAULT_TOOLKIT, HOME_VARIABLES, first_file
from .place import Facts, Place, failure_reason


def _newest_gcc(folders: List[str]) -> Optional[int]:
    header = first_file(os.path.join(folder, "crt/host_config.h") for folder in folders)
    bound = re.search(r"#\s*if\s+__GNUC__\s*>\s*(\d+)", read_text(header or ""))
    return int(bound.group(1)) if bound else None


def _nvcc(place: Place, path: str, closely: bool) -> Facts:
    if place.must_wait(path):
        return {"path": path, "deferred": True}
    output = place.run([path, "--version"])
    version = re.search(r"release [\d.]+, V(\d+(?:\.\d+)+)", output.stdout)
    if not version:
        return {"path": path, "error": failure_reason(output)}
    facts: Facts = {"path": path, "version": version.group(1)}
    if closely:
        # nvcc is often reached through a wrapper script, so ask it where it lives.
        steps = place.run([path, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
        beside = os.path.dirname(os.path.dirname(os.path.realpath(path))) + "/include"
        includes = re.findall(r'(?m)^#\$ INCLUDES="-I([^"]+)"', steps)
        facts["newest_gcc"] = _newest_gcc([*includes, beside])
        listed = place.run([path, "--list-gpu-arch"]).stdout
        facts["capabilities"] = [".".join(p) for p in re.findall(r"compute_(\d+)(\d)\b", listed)]
    return facts


def toolkit(place: Place, root: str = "/", by_home: bool = False) -> Facts:
    """With `by_home`, the recipe uses only CUDA_HOME, and the nvcc on PATH does not count."""
    variable = next((name for name in HOME_VARIABLES if place.env.get(name)), None)
    home = place.resolve(place.env[variable]) if variable else None
    on_path = place.which("nvcc")
    in_home = place.which(home + "/bin/nvcc") if home else None
    on_path = in_home if by_home and in_home else on_path
    named = place.which(place.env["CUDACXX"]) if place.env.get("CUDACXX") else None
    default = place.which(root + DEFAULT_TOOLKIT[1:] + "/bin/nvcc")
    chosen = named or on_path or in_home or default
    nvccs = {
        path: _nvcc(place, path, closely=path == chosen)
        for path in {chosen, on_path, in_home, default}
        if path
    }
    patterns = ("usr/local/cuda*/bin/nvcc", "opt/cuda*/bin/nvcc")
    installed = [path for p in patterns for path in glob.glob(glob.escape(root) + p)]
    return {
        "nvcc": nvccs.get(chosen or ""),
        "on_path": nvccs.get(on_path or ""),
        "in_home": nvccs.get(in_home or ""),
        "default": nvccs.get(default or ""),
        "named": bool(named),
        "home_variable": variable,
        "home": home,
        "installed": sorted({os.path.realpath(path[: -len("/bin/nvcc")]) for path in installed}),
    }


def host_compiler(place: Place) -> Facts:
    flags = " ".join(place.env.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
    flagged = re.findall(r"(?:-ccbin|--compiler-bindir)[= ]+(\S+)", flags)
    name = flagged[-1] if flagged else place.env.get("CUDAHOSTCXX") or place.env.get("NVCC_CCBIN")
    if name and "/" in name and os.path.isdir(place.resolve(name)):
        name += "/gcc"
    path = place.which(name or "gcc")
    others = [p for f in place.folders("PATH") for p in glob.glob(glob.escape(f) + "/g++-[0-9]*")]
    facts: Facts = {
        "name": name or "gcc",
        "path": path,
        "unchecked": "allow-unsupported-compiler" in flags,
        "others": {p.rpartition("-")[2]: p for p in reversed(others)},
    }
    if path is None:
        return facts
    if place.must_wait(path):
        return dict(facts, deferred=True)
    output = place.run([path, "-dM", "-E", "-x", "c++", os.devnull])
    macros = dict(re.findall(r"#define (\w+) (\d+)\n", output.stdout))
    if "__GNUC__" not in macros:
        return dict(facts, error=failure_reason(output))
    clang = "__clang_major__" in macros
    parts = ("__clang_major__", "__clang_minor__") if clang else ("__GNUC__", "__GNUC_MINOR__")
    return dict(facts, clang=clang, version=".".join(macros[part] for part in parts))
