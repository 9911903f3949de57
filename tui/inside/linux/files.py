"""Reads files that may be missing, unreadable or huge."""

import os
from typing import Optional, Pattern, Tuple

_MAX_BYTES = 1 << 24


def read_text(path: str, max_bytes: int = _MAX_BYTES) -> str:
    """Decoded as file names are. Empty if it is unreadable, or is a pipe or a device."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(max_bytes))
    except OSError:
        return ""


def search(
    path: str, pattern: Pattern[bytes], max_bytes: Optional[int] = None
) -> Optional[Tuple[bytes, ...]]:
    """The groups of the first match in a binary file, which is not loaded into memory."""
    # Imported here, because the agent uses this module and must stay small.
    import mmap

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            found = pattern.search(content, 0, max_bytes or len(content))
            return found.groups() if found else None
    except (OSError, ValueError):
        return None
