"""A cache that is filled in the background, for calls that may be slow or never return."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Lookups(Generic[T]):
    """At most one thread runs for each key. Its old answer is used until a new one arrives."""

    def __init__(self, keep_s: float) -> None:
        self.keep_s = keep_s
        self._lock = threading.Lock()
        self._answers: dict[Hashable, tuple[float, T]] = {}
        self._working: dict[Hashable, tuple[float, threading.Thread]] = {}

    def get(self, key: Hashable, look_up: Callable[[], T]) -> T | None:
        """Never blocks. None until the first answer."""
        now = time.monotonic()
        with self._lock:
            answered_at, answer = self._answers.get(key, (now - 2 * self.keep_s, None))
            if now - answered_at > self.keep_s and key not in self._working:
                self._forget_before(now - 2 * self.keep_s)
                thread = threading.Thread(target=self._work, args=(key, look_up), daemon=True)
                self._working[key] = (now, thread)
                thread.start()
            return answer

    def wait(self, patience_s: float) -> None:
        """Waits until every look-up has ended, or has run for `patience_s`."""
        with self._lock:
            working = list(self._working.values())
        for started, thread in working:
            thread.join(max(0, started + patience_s - time.monotonic()))

    def _forget_before(self, moment: float) -> None:
        # The oldest answers come first.
        while self._answers and (oldest := next(iter(self._answers.items())))[1][0] < moment:
            del self._answers[oldest[0]]

    def _work(self, key: Hashable, look_up: Callable[[], T]) -> None:
        answer = look_up()
        with self._lock:
            self._answers.pop(key, None)
            self._answers[key] = (time.monotonic(), answer)
            del self._working[key]
