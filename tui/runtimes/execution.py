"""One command in a container: all that an engine has to provide for the rest to work."""

import contextlib
import io
import os
import signal
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Protocol, cast

from tui.base import host

CHUNK_BYTES = 1 << 16
KEPT_ERROR_BYTES = 4 << 20
# Stands in for an exit code that never arrived, as in ssh.
LINK_LOST = 255


class Channel(Protocol):
    """The standard input and output of one exec. One thread may read while another writes."""

    def write(self, data: bytes) -> None:
        """Raises `OSError` once the link is broken."""

    def read(self) -> bytes:
        """Block for some output. Empty at its end, or once the link is broken."""

    def close(self) -> None:
        """Drop the link, waking a blocked `read`. Safe to repeat."""


class Execution(Channel, Protocol):
    def outcome(self) -> tuple[int, bytes]:
        """The exit code and standard error, once the output has ended."""


Start = Callable[[Sequence[str]], Execution]


class ClientExecution:
    """A command on the host, which may be a client such as `lxc exec` or `kubectl exec`."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._process = host.spawn(argv, bufsize=0, start_new_session=True)
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._errors = bytearray()
        self._error_reader = threading.Thread(target=self._keep_errors, daemon=True)
        self._error_reader.start()

    def _keep_errors(self) -> None:
        with cast(IO[bytes], self._process.stderr) as errors:
            while chunk := errors.read(CHUNK_BYTES):
                self._errors += chunk
                del self._errors[:-KEPT_ERROR_BYTES]

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._input.write(rest) :]
        except ValueError:
            raise BrokenPipeError from None

    def read(self) -> bytes:
        try:
            return self._output.read(CHUNK_BYTES)
        except (OSError, ValueError):
            return b""

    def close(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._input.close()
        self._output.close()

    def outcome(self) -> tuple[int, bytes]:
        exit_code = self._process.wait()
        self._error_reader.join(5)
        return exit_code, bytes(self._errors)


def communicate(
    execution: Execution,
    feed: Iterable[bytes] = (),
    *,
    timeout_s: float | None,
    sink: IO[bytes] | None = None,
) -> host.Completed:
    """Send `feed` and read to the end. Output goes to `sink`, where there is one.

    Input is never closed, since not every engine can pass that on: the command must know its size.
    """
    expired = threading.Event()
    failures: list[BaseException] = []

    def expire() -> None:
        expired.set()
        execution.close()

    def send() -> None:
        try:
            for chunk in feed:
                try:
                    execution.write(chunk)
                except OSError:
                    return
        except BaseException as error:
            failures.append(error)
            execution.close()

    output = io.BytesIO()
    deadline = threading.Timer(timeout_s or 0, expire)
    deadline.daemon = True
    if timeout_s is not None:
        deadline.start()
    threading.Thread(target=send, daemon=True).start()
    try:
        while chunk := execution.read():
            (sink or output).write(chunk)
        if failures:
            raise failures[0]
        if expired.is_set():
            return host.Completed(host.TIMED_OUT, "", f"no answer in {timeout_s:g} s")
        exit_code, errors = execution.outcome()
    finally:
        deadline.cancel()
        execution.close()
    return host.Completed(
        exit_code, output.getvalue().decode(errors="replace"), errors.decode(errors="replace")
    )
