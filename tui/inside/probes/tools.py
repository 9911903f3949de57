"""Build tools and Python."""

import json
import os
import re
from typing import List, Optional

from ..linux.files import read_text, search
from .place import Facts, Place, failure_reason, within

# Runs in the build's Python, of any version. It imports none of the modules that it looks for.
_PYTHON_QUERY = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import json, os, re, struct
def plain(name):
    return re.sub(r"[-_.]+", "_", name).lower()
versions, owners = {}, {}
for folder in filter(os.path.isdir, sys.path):
    for entry in os.listdir(folder) if os.access(folder, os.R_OK) else []:
        found = re.match(r"(.+?)-(\\d[^-]*?)(-py.*)?\\.(dist|egg)-info$", entry)
        if found:
            versions.setdefault(plain(found.group(1)), found.group(2))
            tops = os.path.join(folder, entry, "top_level.txt")
            for top in open(tops).read().split() if os.access(tops, os.R_OK) else []:
                owners.setdefault(top, found.group(2))
def version(name):
    known = versions.get(plain(name)) or (name.startswith("google.") and versions.get(name[7:]))
    if known or name in owners:
        return known or owners[name]
    if sys.version_info >= (3, 4) and "." not in name:
        from importlib.util import find_spec
        return "" if find_spec(name) else None
import sysconfig
includes = [sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY") or "/"]
print("\\n" + json.dumps({
    "version": ".".join(map(str, sys.version_info[:3])),
    "bits": struct.calcsize("P") * 8,
    "headers": any(os.path.exists(os.path.join(folder, "Python.h")) for folder in includes),
    "modules": dict((name, version(name)) for name in sys.argv[1:]),
}))
"""


def _bazel(place: Place, path: str) -> Facts:
    """Bazelisk is never run: it would download a Bazel, or start the checkout's tools/bazel."""
    import zipfile

    pinned = read_text(place.resolve(".bazelversion"), 200).strip().partition("\n")[0].strip()
    facts: Facts = {"path": path, "pinned": pinned or None}
    has_marker = search(path, re.compile(b"BAZELISK_HOME"), 1 << 24) is not None
    if "bazelisk" in os.path.basename(os.path.realpath(path)) or has_marker:
        chosen = place.env.get("USE_BAZEL_VERSION") or pinned
        return dict(facts, launcher="bazelisk", version=_version_in(chosen), pinned=None)
    # Old Bazels have no --version, but each is also an archive that holds its label. The
    # packages' wrapper script prefers a binary that is named after the pinned version.
    real = os.path.realpath(path)
    for binary in (path, f"{real}-{_version_in(pinned)}", real + "-real"):
        try:
            with zipfile.ZipFile(binary) as archive:
                return dict(facts, version=_version_in(archive.read("build-label.txt").decode()))
        except (OSError, KeyError, zipfile.BadZipFile):
            continue
    return dict(facts, **_ask(place, path))


def _version_in(text: str) -> Optional[str]:
    # `gcc (Ubuntu 9.4.0-1ubuntu1~20.04) 9.4.0` names its package before itself.
    found = re.search(r"(?<![\d.])\d+(?:\.\d+)+", re.sub(r"\([^)\n]*\)", "", text))
    return found.group() if found else None


def _ask(place: Place, path: str) -> Facts:
    output = place.run([path, "--version"])
    if output.exit_code:
        return {"error": failure_reason(output)}
    return {"version": _version_in(output.stdout) or _version_in(output.stderr)}


def tool(place: Place, name: str, ask: bool, defer: bool) -> Facts:
    """Without `ask` it is only looked for. With `defer` its version is left for a later phase."""
    path = place.which(name)
    if path is None or not ask:
        return {"path": path}
    if defer or place.must_wait(path):
        return {"path": path, "deferred": True}
    return _bazel(place, path) if name == "bazel" else dict(_ask(place, path), path=path)


def python(place: Place, name: str, modules: List[str], prefer_venv: bool) -> Facts:
    first = place.which("python")
    in_venv = first and any(within(first, folder) for folder in place.own_folders)
    path = first if in_venv and prefer_venv else place.which(name)
    facts: Facts = {"name": name, "path": path}
    if path is None:
        return facts
    if place.must_wait(path):
        return dict(facts, deferred=True)
    output = place.run([path, "-B", "-c", _PYTHON_QUERY, *modules])
    if output.exit_code or not output.stdout.rstrip().endswith("}"):
        return dict(facts, error=failure_reason(output))
    return dict(facts, **json.loads(output.stdout.splitlines()[-1]))
