"""An exec's streams, over the connection that the engine hands over.

The SDK has no public way to do this safely. Its `stream=True` cannot write. Its `socket=True`
returns the socket without the output that was read together with the HTTP headers, and that
object can be neither written to nor shut down. So three private attributes are used here.
"""

import contextlib
import os
import shutil
import signal
import socket
import struct
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tui.runtimes.execution import CHUNK_BYTES, KEPT_ERROR_BYTES, LINK_LOST

if TYPE_CHECKING:
    from docker import APIClient

_FRAME_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1


class DockerExecution:
    def __init__(
        self, api: "APIClient", container: str, argv: Sequence[str], *, terminal: bool = False
    ) -> None:
        self._api = api
        self._errors = bytearray()
        created = api.exec_create(
            container, list(argv), stdin=True, tty=terminal, user="0:0", workdir="/"
        )
        self._id = created["Id"]
        connection: Any = api.exec_start(self._id, tty=terminal, socket=True)
        self._socket = getattr(connection, "_sock", connection)
        self._socket.settimeout(None)
        # The first output may already lie in the buffer that the HTTP headers were read through.
        self._response = connection._response
        self._reader = self._response.raw._fp.fp
        self._terminal = terminal

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def read(self) -> bytes:
        with contextlib.suppress(OSError, ValueError, struct.error):
            if self._terminal:
                return bytes(self._reader.read1(CHUNK_BYTES))
            while True:
                stream, size = _FRAME_HEADER.unpack(self._reader.read(_FRAME_HEADER.size))
                data = bytes(self._reader.read(size))
                if stream != _STDOUT:
                    self._errors += data
                    del self._errors[:-KEPT_ERROR_BYTES]
                elif data:
                    return data
        return b""

    def end_input(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._response.close()

    def resize(self) -> None:
        size = shutil.get_terminal_size()
        with contextlib.suppress(OSError):
            self._api.exec_resize(self._id, height=size.lines, width=size.columns)

    def outcome(self) -> tuple[int, bytes]:
        # The streams can end a moment before the engine has the exit code.
        with contextlib.suppress(OSError):
            for attempt in range(30):
                state = self._api.exec_inspect(self._id)
                if not state["Running"] and state["ExitCode"] is not None:
                    return state["ExitCode"], bytes(self._errors)
                time.sleep(0.01 * attempt)
        return LINK_LOST, bytes(self._errors) or b"the connection to the engine was lost"


@contextlib.contextmanager
def _raw_terminal(execution: DockerExecution) -> Iterator[None]:
    modes = termios.tcgetattr(0)
    handler = signal.signal(signal.SIGWINCH, lambda *_: execution.resize())
    try:
        tty.setraw(0, termios.TCSANOW)
        execution.resize()
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)
        signal.signal(signal.SIGWINCH, handler)


def interact(api: "APIClient", container: str, argv: Sequence[str]) -> int:
    """As `docker exec -it`, which would need the command-line client."""
    terminal = os.isatty(0)
    execution = DockerExecution(api, container, argv, terminal=terminal)

    def forward_input() -> None:
        with contextlib.suppress(OSError):
            while typed := os.read(0, CHUNK_BYTES):
                execution.write(typed)
            execution.end_input()

    with (
        contextlib.closing(execution),
        _raw_terminal(execution) if terminal else contextlib.nullcontext(),
    ):
        threading.Thread(target=forward_input, daemon=True).start()
        while output := execution.read():
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
        exit_code, errors = execution.outcome()
    sys.stderr.buffer.write(errors)
    return exit_code
