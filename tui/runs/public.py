"""What every user of a machine may know about a live run.

The users need not trust each other. Each summary is one file in a sticky folder that root owns, so
nobody can replace or remove another's. Its owner is the file's, and it is live while it has a write
lock, which only that owner can take. Whatever is read is bounded,
checked and stripped of control characters.
"""

import contextlib
import fcntl
import os
import stat
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tui.base import locks
from tui.base.text import one_line
from tui.base.users import user_name
from tui.model.governor import MemoryClaim
from tui.runs.state import RunState

_PREFIX = "stoker-run-"
# Every summary is padded to this size, so that one write replaces it.
_SUMMARY_BYTES = 8192
_MAX_FILES_PER_USER = 256
_LONGEST_WORD = 48

_Word = Annotated[str, Meta(max_length=_LONGEST_WORD)]
_Count = Annotated[int, Meta(ge=0, le=1 << 60)]


class PublicRun(Struct, frozen=True, kw_only=True):
    id: _Word
    owner: str = ""
    state: Literal["running", "paused"] = "running"
    recipe: _Word = ""
    runtime: _Word = ""
    stage: _Word = ""
    progress: Annotated[float, Meta(ge=0, le=1)] | None = None
    elapsed_s: Annotated[float, Meta(ge=0, le=1e10)] = 0
    jobs_limit: _Count = 0
    jobs_running: _Count = 0
    jobs_held: _Count = 0
    memory_bytes: _Count = 0
    # Its memory is another machine's.
    remote: bool = False
    # It is paused, but its running jobs may finish.
    draining: bool = False
    stalled: bool = False
    # What it is about to take, so that other builds can leave room for it.
    claim: MemoryClaim = MemoryClaim()

    @property
    def state_word(self) -> str:
        return "stalled" if self.stalled else "draining" if self.draining else self.state


@dataclass
class _Publication:
    path: Path
    descriptor: int
    summary: PublicRun | None = None

    def write(self, summary: PublicRun) -> None:
        self.summary = summary
        os.pwrite(self.descriptor, msgspec.json.encode(summary).ljust(_SUMMARY_BYTES), 0)


_published: dict[str, _Publication] = {}
# Claims are published, and others' read, from another thread than the rest of a summary.
_lock = threading.RLock()


def _public_folder() -> Path:
    if chosen := os.environ.get("STOKER_PUBLIC"):
        return Path(os.path.expanduser(chosen))
    return Path("/dev/shm" if os.path.isdir("/dev/shm") else "/tmp")


def _summary(state: RunState) -> PublicRun:
    governing, progress = state.live.governing, state.live.progress
    return PublicRun(
        id=state.id[:_LONGEST_WORD],
        state="paused" if state.state == "paused" else "running",
        recipe=Path(state.recipe).name[:_LONGEST_WORD],
        runtime=state.runtime,
        stage=state.stage or "",
        progress=None if progress is None else min(1, max(0, progress)),
        elapsed_s=round(state.elapsed_s, 1),
        jobs_limit=governing.limit,
        jobs_running=governing.running,
        jobs_held=governing.held,
        memory_bytes=governing.memory_bytes,
        remote=bool(state.placement and state.placement.remote),
        draining=state.controls.mode == "drain",
        stalled=state.live.is_stalled,
    )


def publish(state: RunState) -> None:
    """Show the run until `withdraw`, or until this process ends. Never raises `OSError`."""
    if not state.is_live:
        withdraw(state.id)
        return
    with _lock, contextlib.suppress(OSError):
        publication = _published.get(state.id)
        # systemd empties a user's share of /dev/shm at logout.
        if publication is None or not os.fstat(publication.descriptor).st_nlink:
            withdraw(state.id)
            publication = _published[state.id] = _create()
        claim = publication.summary.claim if publication.summary else MemoryClaim()
        publication.write(replace(_summary(state), claim=claim))


def publish_claim(run_id: str, claim: MemoryClaim) -> None:
    """Change that part of a published summary. Never raises `OSError`."""
    with _lock, contextlib.suppress(OSError):
        if (publication := _published.get(run_id)) and publication.summary:
            publication.write(replace(publication.summary, claim=claim))


def _create() -> _Publication:
    folder = _public_folder()
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1777)
    for path, owner in _candidates():
        with contextlib.suppress(OSError):
            if owner == os.geteuid() and _read_if_live(path) is None:
                path.unlink()
    path = folder / f"{_PREFIX}{os.urandom(8).hex()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # Locked before others can open it, or their read lock could keep this one out.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.fchmod(descriptor, 0o644)
    except OSError:
        os.close(descriptor)
        path.unlink()
        raise
    return _Publication(path, descriptor)


def withdraw(run_id: str) -> None:
    with _lock:
        if publication := _published.pop(run_id, None):
            with contextlib.suppress(OSError):
                publication.path.unlink()
            os.close(publication.descriptor)


def _candidates() -> Iterator[tuple[Path, int]]:
    """Each file that may be a summary, with its owner. No user can crowd out another."""
    seen: set[int] = set()
    counts: Counter[int] = Counter()
    with contextlib.suppress(OSError), os.scandir(_public_folder()) as entries:
        for entry in entries:
            if not entry.name.startswith(_PREFIX):
                continue
            with contextlib.suppress(OSError):
                found = entry.stat(follow_symlinks=False)
                if stat.S_ISREG(found.st_mode) and found.st_ino not in seen:
                    seen.add(found.st_ino)
                    counts[found.st_uid] += 1
                    if counts[found.st_uid] <= _MAX_FILES_PER_USER:
                        yield Path(entry.path), found.st_uid


def _read_if_live(path: Path) -> tuple[bytes, int] | None:
    """The content and owner of what was really opened, which may have been swapped."""
    for own in list(_published.values()):
        # Closing any descriptor of a file would drop this process's lock on it.
        if os.path.samestat(os.fstat(own.descriptor), path.lstat()):
            return os.pread(own.descriptor, _SUMMARY_BYTES, 0), os.geteuid()
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        if not locks.has_write_lock(descriptor):
            return None
        return os.pread(descriptor, _SUMMARY_BYTES, 0), found.st_uid
    finally:
        os.close(descriptor)


def list_public() -> list[PublicRun]:
    """Every user's live runs, the largest in memory first."""
    runs: dict[tuple[str, str], PublicRun] = {}
    for path, _ in _candidates():
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            with _lock:
                found = _read_if_live(path)
            if found:
                run = msgspec.json.decode(found[0], type=PublicRun)
                words = {f: one_line(getattr(run, f)) for f in ("id", "recipe", "runtime", "stage")}
                run = replace(run, owner=user_name(found[1]), **words)
                runs[run.owner, run.id] = run
    return sorted(runs.values(), key=lambda run: (-run.memory_bytes, run.owner, run.id))
