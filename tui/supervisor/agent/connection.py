"""A connection to the agent. When the exec that carries it breaks, it starts another."""

import contextlib
import threading
import time
from collections.abc import Callable

from tui.base.errors import StokerError
from tui.inside.agent import wire
from tui.runtimes.execution import Channel

_HEARTBEAT_S = 1.0
# The agent sends a frame at least once a second.
_SILENCE_S = 45.0
_LONGEST_RETRY_DELAY_S = 5.0
# Well below what the agent keeps unacknowledged before it makes the build wait.
_ACKNOWLEDGE_AT_BYTES = 256 << 10


class AgentConnection:
    """Delivers each numbered frame once and in order, and keeps the agent's orders up to date.

    `on_frame` and `on_end` are called from the connection's thread. `on_end` is called once, with
    why the agent cannot be reached, or with None after it closed.
    """

    def __init__(
        self,
        connect: Callable[[], Channel],
        is_gone: Callable[[], str],
        grace_s: float,
        on_frame: Callable[[wire.Frame], None],
        on_end: Callable[[str | None], None],
    ) -> None:
        self.grace_s = grace_s
        self._connect = connect
        self._is_gone = is_gone
        self._on_frame = on_frame
        self._on_end = on_end
        self._changed = threading.Condition()
        self._desired: dict[str, bytes] = {}
        self._unsent: set[str] = set()
        self._channel: Channel | None = None
        self._received = 0
        self._received_at = time.monotonic()
        self._dropped = threading.Event()
        self._unacknowledged_bytes = 0
        self.set_desired({"type": "acknowledge", "number": 0})

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._received_at

    def open(self) -> None:
        threading.Thread(target=self._keep_open, name="agent-in", daemon=True).start()

    def set_desired(self, message: wire.Message) -> None:
        """Send it in place of the last of its type, and again on every new exec. Never blocks."""
        encoded = wire.encode(message)
        with self._changed:
            self._desired[message["type"]] = encoded
            self._unsent.add(message["type"])
            self._changed.notify_all()

    def withdraw(self, kind: str) -> None:
        with self._changed:
            self._desired.pop(kind, None)

    def acknowledge(self, frame: wire.Frame) -> None:
        """Small amounts wait for the next heartbeat, since each message wakes three processes."""
        message = {"type": "acknowledge", "number": frame.number}
        self._unacknowledged_bytes += len(frame.payload)
        if self._unacknowledged_bytes >= _ACKNOWLEDGE_AT_BYTES:
            self._unacknowledged_bytes = 0
            self.set_desired(message)
        else:
            with self._changed:
                self._desired["acknowledge"] = wire.encode(message)

    def drop(self) -> None:
        """Close the connection, and do not open it again."""
        self._dropped.set()
        if channel := self._channel:
            channel.close()

    def _keep_open(self) -> None:
        ending: str | None = "its link failed"
        try:
            ending = self._reconnect_until_end()
        finally:
            self._on_end(ending)

    def _reconnect_until_end(self) -> str | None:
        delay_s, broken_at = 0.05, time.monotonic()
        while not self._dropped.is_set():
            why, tried_at = "its link broke", time.monotonic()
            try:
                if close_reason := self._read_loop(self._connect()):
                    return None if close_reason == "closed" else "it has died"
            except (StokerError, OSError, wire.GarbledError) as error:
                why = error.cause if isinstance(error, StokerError) else str(error)
            if self._received_at > tried_at:
                delay_s, broken_at = 0.05, time.monotonic()
                continue
            if gone := self._is_gone():
                return gone
            if time.monotonic() - broken_at > self.grace_s:
                return why
            self._dropped.wait(delay_s)
            delay_s = min(2 * delay_s, _LONGEST_RETRY_DELAY_S, self.grace_s / 5)
        return "its link was dropped"

    def _read_loop(self, channel: Channel) -> str | None:
        """Returns "closed" or "gone" if the agent has ended, or None if the exec broke."""
        with self._changed:
            self._channel, self._unsent = channel, set(self._desired)
        threading.Thread(
            target=self._write_loop, args=(channel,), name="agent-out", daemon=True
        ).start()
        decoder = wire.Decoder()
        try:
            while not self._dropped.is_set() and (data := channel.read()):
                for frame in decoder.feed(data):
                    self._received_at = time.monotonic()
                    if not frame.number and (kind := frame.message()["type"]) in ("closed", "gone"):
                        return str(kind)
                    if not frame.number or frame.number > self._received:
                        self._received = frame.number or self._received
                        self._on_frame(frame)
            return None
        finally:
            with self._changed:
                self._channel = None
                self._changed.notify_all()
            channel.close()

    def _write_loop(self, channel: Channel) -> None:
        opened_at = time.monotonic()
        with contextlib.suppress(OSError, ValueError):
            while time.monotonic() - max(self._received_at, opened_at) < _SILENCE_S:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._unsent or self._channel is not channel, _HEARTBEAT_S
                    )
                    if self._channel is not channel:
                        return
                    kinds, self._unsent = self._unsent or {"acknowledge"}, set()
                    data = b"".join(sent for kind, sent in self._desired.items() if kind in kinds)
                channel.write(data)
            channel.close()
