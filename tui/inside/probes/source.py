"""Facts about the checkout. None of its code is run."""

import collections
import os
import re
import time
from typing import Dict, List, Optional, Sequence, Set, Tuple

from ..linux.files import read_text
from ..linux.programs import ProgramResult
from .place import Facts, Place, failure_reason

SCRIPT_SUFFIXES = (".sh", ".bash")
SCRIPT_NAMES = ("configure", "bootstrap", "config.guess", "config.sub")
# A framework with its submodules has 200,000 files. Scripts near the top matter most.
SEARCH_SECONDS = 0.6


def _git(place: Place, folder: str, *arguments: str) -> ProgramResult:
    """For commands that run no hook or filter. Reading the index would start an fsmonitor."""
    return place.run(
        ["git", "-c", "core.fsmonitor=", "-C", folder, *arguments],
        {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"},
    )


def _declared(folder: str) -> List[str]:
    text = read_text(os.path.join(folder, ".gitmodules"))
    paths = [p.strip().strip('"') for p in re.findall(r"(?mi)^\s*path\s*=(.+)$", text)]
    return [os.path.normpath(p) for p in paths if not os.path.isabs(p) and ".." not in p.split("/")]


def _recorded(place: Place, folder: str, paths: List[str]) -> Optional[Dict[str, str]]:
    """The commit that the index holds for each submodule, if git can be asked."""
    if not os.path.exists(os.path.join(folder, ".git")):
        return None
    output = _git(place, folder, "--literal-pathspecs", "ls-files", "-z", "--stage", "--", *paths)
    entries = re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", output.stdout)
    return None if output.exit_code else {path: commit for commit, path in entries}


def _detached_head(folder: str) -> Optional[str]:
    """None on a branch, where the user has chosen what to build."""
    link = re.match(r"gitdir: (.+)", read_text(os.path.join(folder, ".git")))
    head = read_text(os.path.join(folder, link.group(1) if link else ".git", "HEAD")) or ""
    return head.strip() if re.fullmatch(r"[0-9a-f]{40,64}\s*", head) else None


def _settings(place: Place, folder: str) -> Dict[str, Dict[str, str]]:
    """Each submodule's settings, by its path. The clone's config overrides `.gitmodules`."""
    if not os.path.exists(os.path.join(folder, ".git")):
        return {}
    listed: Dict[str, str] = {}
    for source in (["--file", ".gitmodules"], []):
        output = _git(place, folder, "config", *source, "--null", "--list")
        listed.update(item.partition("\n")[::2] for item in output.stdout.split("\0"))
    gitdir = _git(place, folder, "rev-parse", "--git-dir").stdout.rstrip("\n")
    found = {}
    for key, path in listed.items():
        if key.startswith("submodule.") and key.endswith(".path"):
            url = listed.get(key[:-4] + "url", "")
            # A relative address is on the host that the parent came from.
            if url.startswith(("./", "../")):
                url = listed.get("remote.origin.url", "") + "/" + url
            # One that was checked out before is filled again with no network.
            if os.path.exists(os.path.join(folder, gitdir, "modules", key[10:-5], "index")):
                url = ""
            update = listed.get(key[:-4] + "update", "")
            found[os.path.normpath(path)] = {"url": url, "update": update}
    return found


def submodules(place: Place, unused: Sequence[str] = ()) -> Facts:
    total, empty, moved, urls = 0, [], [], []
    left_out = {place.resolve(path) for path in unused}
    pending, seen = [place.source], {os.path.realpath(place.source)}
    for parent in pending:
        paths = _declared(parent)
        recorded = _recorded(place, parent, paths) if paths else None
        settings = _settings(place, parent) if paths else {}
        for path in paths:
            folder = os.path.join(parent, path)
            stale_entry = recorded is not None and path not in recorded
            own = settings.get(path, {})
            if folder in left_out or own.get("update") == "none":
                continue
            if stale_entry or os.path.realpath(folder) in seen:
                continue
            seen.add(os.path.realpath(folder))
            total += 1
            name = os.path.relpath(folder, place.source)
            if not os.path.isdir(folder) or not set(os.listdir(folder)) - {".git"}:
                empty.append((name, parent != place.source))
                urls.append(own.get("url"))
                continue
            pending.append(folder)
            if recorded and _detached_head(folder) not in (None, recorded[path]):
                moved.append(name)
    return {
        "total": total,
        "empty": [name for name, nested in empty if not nested],
        "empty_nested": [name for name, nested in empty if nested],
        "moved": moved,
        "urls": [url for url in urls if url],
        "is_git": os.path.exists(place.resolve(".git")),
    }


def ownership(place: Place) -> Facts:
    if not os.path.exists(place.resolve(".git")):
        return {"is_git": False}
    if not place.which("git", runnable=True):
        return {"has_git": False}
    # A submodule is a repository of its own, which safe.directory must cover as well.
    inner = [place.resolve(path) for path in _declared(place.source)]
    inner = [folder for folder in inner if os.path.exists(os.path.join(folder, ".git"))]
    for folder in [place.source, *inner[:1]]:
        output = _git(place, folder, "rev-parse", "--git-dir")
        if re.search("dubious ownership|unsafe repository", output.stderr):
            return {"refused": folder, "owner": os.stat(folder).st_uid, "user": os.geteuid()}
        if output.exit_code:
            return {"error": failure_reason(output)}
    return {}


def _has_crlf(path: str) -> bool:
    return read_text(path, 4096).partition("\n")[0].endswith("\r")


def _entries(folder: str) -> Tuple[List[str], List[str]]:
    """The folders to go into, and the shell scripts."""
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError:
        return [], []
    names: Set[str] = {entry.name for entry in entries}
    if "pyvenv.cfg" in names:
        return [], []
    folders = [e.path for e in entries if e.is_dir(follow_symlinks=False)]
    scripts = [
        e.path for e in entries if e.name.endswith(SCRIPT_SUFFIXES) or e.name in SCRIPT_NAMES
    ]
    return sorted(folders), sorted(filter(os.path.isfile, scripts))


def line_endings(place: Place, anywhere: bool) -> Facts:
    """Without `anywhere`, a folder that is no git checkout is not searched below its top."""
    descend = anywhere or os.path.exists(place.resolve(".git"))
    deadline = time.monotonic() + SEARCH_SECONDS
    pending = collections.deque([place.source])
    scripts: List[str] = []
    crlf: List[str] = []
    while pending:
        folders, found = _entries(pending.popleft())
        pending.extend(folders if descend else [])
        scripts += found
        crlf += [os.path.relpath(path, place.source) for path in found if _has_crlf(path)]
        if time.monotonic() > deadline:
            break
    return {"scripts": len(scripts), "crlf": crlf, "whole": not pending}
