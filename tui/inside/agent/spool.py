"""The frames that the agent has made and the supervisor has not yet acknowledged."""

from collections import deque
from typing import Deque, Tuple

from . import wire


class Spool:
    """Never written to disk, because the output may contain secrets."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._last_number = 0
        self._sent: Deque[Tuple[int, bytes]] = deque()
        self._unsent: Deque[Tuple[int, bytes]] = deque()

    def add(self, kind: int, payload: bytes) -> None:
        self._last_number += 1
        encoded = wire.Frame(kind, self._last_number, payload).encode()
        self._unsent.append((self._last_number, encoded))
        self.size_bytes += len(encoded)

    def take(self, target_bytes: int) -> bytes:
        """The next frames to send. They are kept until acknowledged."""
        taken = bytearray()
        while self._unsent and len(taken) < target_bytes:
            self._sent.append(self._unsent.popleft())
            taken += self._sent[-1][1]
        return bytes(taken)

    def acknowledge(self, number: int) -> None:
        # After `rewind`, frames that did arrive may be waiting in `_unsent`.
        for frames in (self._sent, self._unsent):
            while frames and frames[0][0] <= number:
                self.size_bytes -= len(frames.popleft()[1])

    def rewind(self) -> None:
        """Queue the unacknowledged frames again, after a reconnection."""
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()
