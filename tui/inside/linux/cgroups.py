"""Finds the control groups around this process, under version 1 or 2."""

import os
import re
from typing import List

from . import procfs


def _lines(path: str) -> List[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).splitlines()
    except OSError:
        return []


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found.group(1), 8)), path)


def enclosing(controller: str, proc: str = "/proc") -> List[str]:
    """The folders of this process's group and of all above it that can be seen, innermost first."""
    memberships = [line.split(":", 2) for line in _lines(proc + "/self/cgroup")]
    first_version = [path for _, names, path in memberships if controller in names.split(",")]
    paths = first_version or [path for _, names, path in memberships if not names]
    folders: List[str] = []
    for line in _lines(proc + "/self/mountinfo") if paths else ():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        if first_version:
            matches = filesystem[0] == "cgroup" and controller in filesystem[-1].split(",")
        else:
            matches = filesystem[0] == "cgroup2"
        if not matches:
            continue
        root, top = _unescape(mount[3]), _unescape(mount[4])
        inside = os.path.relpath(paths[0], root)
        # A container may be shown its own group under a name that is not its path.
        if inside.startswith("..") or not os.path.isdir(os.path.join(top, inside)):
            inside = "."
        names = [] if inside == "." else inside.split("/")
        found = [os.path.join(top, *names[:depth]) for depth in range(len(names), -1, -1)]
        folders = max(found, folders, key=len)
    return folders


def numbers(folder: str, name: str) -> List[int]:
    """Empty for a missing file, and for `max` or -1, which mean no limit."""
    words = procfs.read(os.path.join(folder, name), 100).split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
