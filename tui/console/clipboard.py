"""Copying from a machine that is reached over SSH."""

import os
from collections.abc import Callable

from tui.base import host, paths
from tui.base.errors import StokerError

# Terminals drop an OSC 52 sequence that is longer than about 100,000 characters of base64.
MAX_CLIPBOARD_BYTES = 74_000


def copy(text: str, send_to_terminal: Callable[[str], object]) -> str:
    """Returns a sentence on where it went. No terminal confirms a copy, so a file is kept too."""
    content = text.encode(errors="replace")
    places = []
    if len(content) <= MAX_CLIPBOARD_BYTES:
        send_to_terminal(content.decode())
        places.append("the terminal's clipboard")
    # By default tmux drops a program's OSC 52. With -w (tmux 3.2 and newer) it sends its own.
    if os.environ.get("TMUX") and any(
        host.run(["tmux", "load-buffer", *flags, "-"], stdin=content, timeout_s=3).ok
        for flags in (["-w"], [])
    ):
        places.append("tmux's buffer")
    try:
        path = paths.private_folder(paths.state_home()) / "copied.txt"
        paths.write_atomically(path, content + b"\n")
        places.append(str(path))
    except OSError as error:
        if not places:
            raise StokerError(f"Cannot save the copy: {error.strerror}.", "Select less.") from None
    lines = text.count("\n") + 1
    return f"Copied {lines:,} line{'' if lines == 1 else 's'} to: {', '.join(places)}"
