"""A log that cannot be read at random, such as a compressed one or a pipe, is copied out first."""

import contextlib
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tui.base.errors import StokerError, UsageError

_HEAD_BYTES = 64


@contextlib.contextmanager
def plain_copy(path: Path) -> Iterator[Path]:
    """`path` itself where it is a plain text file. Raises `UsageError` if it cannot be read."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", "Give the path of a log.") from None
    with file:
        if path.is_char_device() or path.is_block_device():
            raise UsageError(f"{path} is a device", "Give the path of a log.")
        from tui.diagnosis.reading import read_log

        head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        chunks = read_log(file, str(path))
        first = next(chunks, b"")
        if path.is_file() and first.startswith(head):
            yield path
            return
        with tempfile.NamedTemporaryFile(prefix="stoker-view-") as copy:
            try:
                copy.writelines(chain([first], chunks))
                copy.flush()
            except OSError as error:
                raise StokerError(
                    f"Cannot unpack {path} into {tempfile.gettempdir()}: {error.strerror}",
                    "Make room there, or set TMPDIR to another folder.",
                ) from None
            yield Path(copy.name)
