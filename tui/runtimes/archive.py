"""Tar archives as streams, so that a tree of any size is copied in flat memory."""

import os
import tarfile
import threading
from collections.abc import Callable, Iterator

from tui.base.errors import StokerError
from tui.runtimes.execution import CHUNK_BYTES


def stream(
    fill: Callable[[tarfile.TarFile], None], sent: Callable[[int], None] = lambda _: None
) -> Iterator[bytes]:
    """The archive that `fill` writes. `sent` is told the bytes so far."""
    reading, writing = os.pipe()
    failures: list[OSError] = []

    def write() -> None:
        try:
            with (
                open(writing, "wb") as pipe,
                # GNU's format keeps names as bytes, whatever the reader's locale.
                tarfile.open(fileobj=pipe, mode="w|", format=tarfile.GNU_FORMAT) as archive,
            ):
                fill(archive)
        except OSError as error:
            failures.append(error)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    with open(reading, "rb") as pipe:
        total = 0
        while chunk := pipe.read(CHUNK_BYTES):
            yield chunk
            sent(total := total + len(chunk))
    writer.join()
    for error in failures:
        raise StokerError(
            f"Cannot read {error.filename}: {error.strerror}", "Move it, or make it readable."
        )
