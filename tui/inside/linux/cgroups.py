"""Finds the control groups around this process, under version 1 or 2."""

import os
import re
from typing import Dict, List

from . import procfs
from .files import read_text

# Version 1 writes "no limit" as a number near 2**63.
_NO_LIMIT_BYTES = 1 << 60


def memberships(text: str) -> Dict[str, str]:
    """The group's path for each controller in a /proc/PID/cgroup file. Version 2's key is ""."""
    rows = (line.split(":", 2) for line in text.splitlines() if line.count(":") >= 2)
    return {controller: path for _, names, path in rows for controller in names.split(",")}


def in_user_manager(text: str) -> bool:
    """Whether a /proc/PID/cgroup file shows a process under systemd's manager for its user."""
    return bool(re.search(r"/user@\d+\.service/", text))


def in_login_session(text: str) -> bool:
    """Whether a /proc/PID/cgroup file shows a process in the scope of a login."""
    return bool(re.search(r"(?m)/session-\w+\.scope$", text))


def enclosing(controller: str, proc: str = "/proc") -> List[str]:
    """The folders of this process's group and of all above it that can be seen, innermost first."""
    paths = memberships(read_text(proc + "/self/cgroup"))
    is_v1 = controller in paths
    path = paths.get(controller if is_v1 else "")
    if path is None:
        return []
    folders: List[str] = []
    for line in read_text(proc + "/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        if is_v1:
            matches = filesystem[0] == "cgroup" and controller in filesystem[-1].split(",")
        else:
            matches = filesystem[0] == "cgroup2"
        if not matches:
            continue
        root, top = procfs.unescape_mount(mount[3]), procfs.unescape_mount(mount[4])
        inside = os.path.relpath(path, root)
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


def memory_limits(folder: str) -> List[int]:
    """The limits in bytes that one group sets, under either version."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    return [size for name in names for size in numbers(folder, name) if size < _NO_LIMIT_BYTES]
