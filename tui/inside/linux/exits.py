"""Tells at once when a process has ended, though it is not the caller's child."""

import os
import select
from typing import Dict, Iterable


class ExitWatch:
    """Its descriptor becomes readable at an exit. This needs Linux 5.3 and Python 3.9."""

    def __init__(self) -> None:
        self.is_supported = hasattr(os, "pidfd_open")
        self._epoll = select.epoll()
        self._descriptors: Dict[int, int] = {}

    def fileno(self) -> int:
        return self._epoll.fileno()

    def watch_only(self, pids: Iterable[int]) -> None:
        wanted = set(pids if self.is_supported else ())
        for pid in self._descriptors.keys() - wanted:
            os.close(self._descriptors.pop(pid))
        for pid in wanted - self._descriptors.keys():
            try:
                self._descriptors[pid] = os.pidfd_open(pid)
            except ProcessLookupError:
                continue
            except OSError:
                self.is_supported = False
                return
            self._epoll.register(self._descriptors[pid], select.EPOLLIN | select.EPOLLONESHOT)

    def count_new(self) -> int:
        """How many watched processes have ended since the last call."""
        return len(self._epoll.poll(0))
