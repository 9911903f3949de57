"""Reads parts of a large file without holding all of it in memory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

BLOCK_BYTES = 4 << 20
_IN_MEMORY_BYTES = 16 << 20


class DamagedFileError(Exception):
    """The file is truncated or corrupt. The message says how, as a clause."""


def size_of(file: IO[bytes]) -> int:
    return file.seek(0, os.SEEK_END)


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    if offset + size > size_of(file):
        raise DamagedFileError("it ends too soon")
    file.seek(offset)
    return file.read(size)


def find_all(file: IO[bytes], wanted: bytes, start: int, end: int) -> Iterator[int]:
    """The offsets of `wanted`. The caller may move the file's position between them."""
    for offset in range(start, end, BLOCK_BYTES):
        block = read_at(file, offset, min(BLOCK_BYTES + len(wanted) - 1, end - offset))
        index = -1
        while (index := block.find(wanted, index + 1)) >= 0:
            yield offset + index


@contextmanager
def copy_of(source: IO[bytes], size: int) -> Iterator[IO[bytes]]:
    """The next `size` bytes, as a file that seeks cheaply. It has no name, so none is left."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
        while size:
            block = source.read(min(size, BLOCK_BYTES))
            if not block:
                raise DamagedFileError("it ends too soon")
            size -= copy.write(block)
        yield copy


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
