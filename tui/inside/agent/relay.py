"""Joins an exec's standard streams to the agent's socket. It can be replaced at any time."""

import contextlib
import os
import socket
import threading
from functools import partial

from . import wire

# Relative to the agent's folder, since a socket's whole path may not pass 108 bytes.
SOCKET = "socket"
_CHUNK = 1 << 18


def _forward_commands(agent: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(partial(os.read, 0, _CHUNK), b""):
            agent.sendall(data)
    with contextlib.suppress(OSError):
        agent.shutdown(socket.SHUT_WR)


def _write(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def main(folder: str) -> None:
    agent = socket.socket(socket.AF_UNIX)
    try:
        os.chdir(folder)
        agent.connect(SOCKET)
    except (FileNotFoundError, ConnectionRefusedError):
        _write(wire.encode({"type": "gone"}))
        return
    threading.Thread(target=_forward_commands, args=(agent,), daemon=True).start()
    with contextlib.suppress(OSError):
        for data in iter(partial(agent.recv, _CHUNK), b""):
            _write(data)
