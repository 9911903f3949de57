"""Lists and removes a build's files.

A path is relative to `source` where it lies in it, and otherwise absolute. `folders` are the
recipe's build folders.
"""

import glob
import os
import shutil
from typing import Dict, Iterator, List, Optional, Set

from .linux.programs import Program

# Beyond this, the source is more likely a home folder than a project.
MAX_FILES = 2000000


def _walk(top: str, folders: List[str], own: List[str]) -> Iterator["os.DirEntry[str]"]:
    in_build = top != "."
    pending = [top]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        is_venv = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
        if (is_venv and not in_build and folder != ".") or os.path.abspath(folder) in own:
            continue
        for entry in entries:
            if (entry.name == ".git" and not in_build) or os.path.normpath(entry.path) in folders:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                yield entry


def _changed_at(entry: "os.DirEntry[str]") -> float:
    try:
        return entry.stat(follow_symlinks=False).st_ctime
    except OSError:
        return 0


def list_files(
    source: str, folders: List[str], own: List[str], until: Optional[float]
) -> Optional[List[str]]:
    """All but those in Stoker's `own` folders. With `until`, only those unchanged since then."""
    os.chdir(source)
    found = []
    for folder in [".", *folders]:
        for entry in _walk(folder, folders, own):
            if until is None or _changed_at(entry) <= until:
                found.append(os.path.normpath(entry.path))
            if len(found) > MAX_FILES:
                return None
    return found


def _tracked() -> Optional[Set[str]]:
    """None where git should know, and cannot be asked."""
    if not os.path.exists(".git"):
        return set()
    listed = Program(["git", "ls-files", "-z", "--recurse-submodules"]).finish()
    return None if listed.exit_code else set(listed.stdout.split("\0"))


def _remove_empty_parents(path: str, folders: List[str]) -> None:
    folder = os.path.dirname(path)
    while any(folder.startswith(each + "/") for each in folders):
        try:
            os.rmdir(folder)
        except OSError:
            return
        folder = os.path.dirname(folder)


def _delete(path: str) -> None:
    try:
        os.unlink(path)
    except PermissionError:
        # Bazel and Go leave folders that cannot be written to.
        os.chmod(os.path.dirname(path), 0o700)
        os.unlink(path)


def clear(
    source: str, folders: List[str], delete: List[str], move: List[str], to: str
) -> Dict[str, List[str]]:
    """Delete the files of `delete`, and move those of `move` under `to`. What git tracks stays."""
    os.chdir(source)
    tracked = _tracked()
    done: Dict[str, List[str]] = {"deleted": [], "moved": []}
    for outcome, paths in (("deleted", delete), ("moved", move)):
        for path in paths:
            in_build = any(path.startswith(folder + "/") for folder in folders)
            if not os.path.lexists(path) or (not in_build if tracked is None else path in tracked):
                continue
            if outcome == "deleted":
                _delete(path)
            else:
                target = os.path.join(to, path.lstrip("/"))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                shutil.move(path, target)
            done[outcome].append(path)
            _remove_empty_parents(path, folders)
    return done


def made_elsewhere(source: str, paths: List[str]) -> Dict[str, str]:
    """The CMake caches among `paths` that were written in another folder, each with that folder."""
    os.chdir(source)
    found = {}
    for path in paths:
        with open(path, "rb") as file:
            lines = [line for line in file if line.startswith(b"CMAKE_CACHEFILE_DIR:")]
        for line in lines:
            recorded = os.fsdecode(line.partition(b"=")[2].strip())
            if os.path.realpath(recorded) != os.path.realpath(os.path.dirname(path)):
                found[path] = recorded
    return found


def newest_match(folder: str, pattern: str) -> Optional[str]:
    """The latest file under `folder` that fits a glob."""
    found = glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True)
    return max(found, key=os.path.getmtime, default=None)
