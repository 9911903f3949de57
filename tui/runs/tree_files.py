"""Lists and removes a build's files. It runs inside the runtime, on Python 3.6 or newer.

The request is JSON on standard input, and the answer is JSON on standard output. A path is relative
to the source where it lies in it, and otherwise absolute.
"""

import json
import os
import shutil
import subprocess
import sys
from typing import Any, Dict, Iterator, List, Optional, Set

# Beyond this, the source is more likely a home folder than a project.
MAX_FILES = 2000000


def _walk(folder: str, in_build: bool, request: Dict[str, Any]) -> Iterator["os.DirEntry[str]"]:
    pending = [(folder, in_build)]
    while pending:
        folder, in_build = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        is_venv = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
        if (is_venv and not in_build and folder != ".") or os.path.abspath(folder) in request[
            "own"
        ]:
            continue
        for entry in entries:
            if entry.name == ".git" and not in_build:
                continue
            if os.path.normpath(entry.path) in request["folders"]:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, in_build))
            else:
                yield entry


def _changed_at(entry: "os.DirEntry[str]") -> float:
    try:
        return entry.stat(follow_symlinks=False).st_ctime
    except OSError:
        return 0


def list_files(request: Dict[str, Any]) -> Optional[List[str]]:
    """With `until`, only the files that have not changed since that time."""
    found = []
    for folder, in_build in [(".", False)] + [(folder, True) for folder in request["folders"]]:
        for entry in _walk(folder, in_build, request):
            if request["until"] is None or _changed_at(entry) <= request["until"]:
                found.append(os.path.normpath(entry.path))
            if len(found) > MAX_FILES:
                return None
    return found


def _tracked() -> Optional[Set[str]]:
    """None where git should know, and cannot be asked."""
    if not os.path.exists(".git"):
        return set()
    try:
        listed = subprocess.check_output(["git", "ls-files", "-z", "--recurse-submodules"])
    except (OSError, subprocess.CalledProcessError):
        return None
    return set(os.fsdecode(listed).split("\0"))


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


def clear(request: Dict[str, Any]) -> Dict[str, List[str]]:
    """Delete the files of `delete`, and move those of `move` under `to`. What git tracks stays."""
    tracked = _tracked()
    done: Dict[str, List[str]] = {"deleted": [], "moved": []}
    for outcome, paths in (("deleted", request["delete"]), ("moved", request["move"])):
        for path in paths:
            in_build = any(path.startswith(folder + "/") for folder in request["folders"])
            if not os.path.lexists(path) or (not in_build if tracked is None else path in tracked):
                continue
            if outcome == "deleted":
                _delete(path)
            else:
                target = os.path.join(request["to"], path.lstrip("/"))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                shutil.move(path, target)
            done[outcome].append(path)
            _remove_empty_parents(path, request["folders"])
    return done


def made_elsewhere(request: Dict[str, Any]) -> Dict[str, str]:
    """The CMake caches among `paths` that were written in another folder, each with that folder."""
    found = {}
    for path in request["paths"]:
        with open(path, "rb") as file:
            lines = [line for line in file if line.startswith(b"CMAKE_CACHEFILE_DIR:")]
        for line in lines:
            recorded = os.fsdecode(line.partition(b"=")[2].strip())
            if os.path.realpath(recorded) != os.path.realpath(os.path.dirname(path)):
                found[path] = recorded
    return found


def _to_system(value: Any) -> Any:
    """Paths travel as UTF-8, whatever the locale is here."""
    if isinstance(value, str):
        return os.fsdecode(value.encode("utf-8", "surrogateescape"))
    return [_to_system(item) for item in value] if isinstance(value, list) else value


def main() -> None:
    request = {key: _to_system(value) for key, value in json.loads(sys.stdin.read()).items()}
    os.chdir(request["source"])
    functions = {each.__name__: each for each in (list_files, clear, made_elsewhere)}
    answer = json.dumps(functions[request["function"]](request), ensure_ascii=False)
    sys.stdout.write(json.dumps(json.loads(os.fsencode(answer).decode("utf-8", "surrogateescape"))))


if __name__ == "__main__":
    main()
