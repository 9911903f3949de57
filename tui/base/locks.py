"""A process shows that it is alive by holding a lock. Unlike a PID, a lock is never stale."""

import fcntl
import os
import struct
import time
from pathlib import Path

# A lock can look taken for a moment: `is_held` takes it briefly, and a supervisor releases it just
# after its last event.
_ACQUIRE_TIMEOUT_S = 1.0
# Any offset that no other program would lock.
_TREE_BYTE = 0x570CE4
_FLOCK = struct.Struct("hhqqi4x")


def acquire(path: Path) -> int | None:
    """A descriptor that holds the lock, or None when someone else does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _ACQUIRE_TIMEOUT_S
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() > deadline:
                os.close(descriptor)
                return None
            time.sleep(0.02)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def has_write_lock(descriptor: int) -> bool:
    """Whether another process holds a `lockf` write lock on the file."""
    question = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, question))[0] == fcntl.F_WRLCK)


def claim_tree(folder: str) -> int | None:
    """Mark a folder as being built, for every user to see, without writing to it.

    A folder takes only read locks, so take one and ask whether anyone else has too. Returns the
    descriptor that holds the mark, or None when the folder is marked already.
    """

    def lock(kind: int) -> bytes:
        return _FLOCK.pack(kind, os.SEEK_SET, _TREE_BYTE, 1, 0)

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock(fcntl.F_RDLCK))
        other = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, lock(fcntl.F_WRLCK)))
    except (OSError, AttributeError):
        # An old kernel, or a file system without these locks: the user's own lock still holds.
        return descriptor
    if other[0] == fcntl.F_UNLCK:
        return descriptor
    os.close(descriptor)
    return None
