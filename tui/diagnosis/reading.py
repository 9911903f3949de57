"""Reads a log that may be compressed, or saved by Windows in UTF-16."""

import codecs
import importlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from msgspec import structs

from tui.base.encoding import wide_encoding
from tui.base.errors import UsageError
from tui.diagnosis.parallel import feed_in_parallel
from tui.diagnosis.scanner import BLOCK_BYTES, Scanner
from tui.model.finding import Finding

_HEAD_BYTES = 1024
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh": "bz2"}
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, as a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


class _Log:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        # Whether the chunks differ from the file's own bytes.
        self.converted = False
        self.cut_short = False

    def chunks(self) -> Iterator[bytes]:
        chunks = self._unpacked()
        first = next(chunks, b"")
        if encoding := wide_encoding(first[:_HEAD_BYTES]):
            self.converted = True
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            yield decoder.decode(first).encode()
            yield from (decoder.decode(chunk).encode() for chunk in chunks)
        else:
            yield first
            yield from chunks

    def _unpacked(self) -> Iterator[bytes]:
        read_errors: tuple[type[Exception], ...] = (OSError, ImportError, zlib.error)
        try:
            head = self._file.read(_HEAD_BYTES)
            if archive := _by_prefix(head, _ARCHIVES):
                raise UsageError(
                    f"{self._name} is {archive}", "Unpack it, and give the log inside."
                )
            if compression := _by_prefix(head, _COMPRESSIONS):
                self.converted = True
                # Pythons built on old servers often lack lzma or bz2, so these load on demand.
                module: Any = importlib.import_module(compression)
                read_errors += (getattr(module, "LZMAError", OSError),)
                read = module.open(_Rewound(head, self._file)).read1
            else:
                read = self._file.read
                yield head
            yield from iter(lambda: read(BLOCK_BYTES), b"")
        except EOFError:
            self.cut_short = True
        except read_errors as error:
            raise UsageError(
                f"{self._name} cannot be read: {getattr(error, 'strerror', None) or error}",
                "Copy it again, or unpack it and give the plain log.",
            ) from None


def _by_prefix(head: bytes, names: dict[bytes, str]) -> str | None:
    return next((name for prefix, name in names.items() if head.startswith(prefix)), None)


def open_log(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise UsageError(
            f"{path}: {error.strerror}", "Give the path of a log, or - for standard input."
        ) from None


def read_log(file: IO[bytes], name: str = "The log") -> Iterator[bytes]:
    """The log's text in chunks, unpacked, with UTF-16 turned into UTF-8."""
    return _Log(file, name).chunks()


def diagnose_stream(file: IO[bytes], name: str) -> list[Finding]:
    log, scanner = _Log(file, name), Scanner()
    chunks = log.chunks()
    scanner.feed(next(chunks, b""))
    if not log.converted:
        feed_in_parallel(file, scanner)
    for chunk in chunks:
        scanner.feed(chunk)
    findings = scanner.finish()
    if log.cut_short and not findings:
        raise UsageError(
            f"{name} is cut short, and the part that can be read shows no failure", "Copy it again."
        )
    return (
        [structs.replace(found, offset=None) for found in findings] if log.converted else findings
    )
