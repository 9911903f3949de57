"""Says on standard error how a fetch is going."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator

from tui.base.secrets import mask
from tui.base.text import strip_controls


def report(text: str) -> None:
    print(strip_controls(mask(f"stoker: {text}")), file=sys.stderr, flush=True)


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """A terminal gets one line that is rewritten. A file or a pipe gets a new one now and then."""
    in_place = sys.stderr.isatty()
    period_s = 0.1 if in_place else 5.0
    width = shutil.get_terminal_size().columns - 1
    due = time.monotonic() + period_s

    def show(text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + period_s
            line = strip_controls(mask(f"  {text}"))
            sys.stderr.write(f"{line[:width]:{width}}\r" if in_place else f"{line}\n")
            sys.stderr.flush()

    try:
        yield show
    finally:
        if in_place:
            print(" " * width, end="\r", file=sys.stderr, flush=True)
