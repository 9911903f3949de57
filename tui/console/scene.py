"""The latest of everything that the panes draw."""

from collections import deque
from dataclasses import dataclass, field

from tui.model.governor import GovernorStatus
from tui.runs.state import RunState
from tui.telemetry.model import HISTORY_LENGTH, Snapshot


@dataclass
class Scene:
    # A board with no run keeps the empty state, whose id is empty.
    state: RunState = field(default_factory=lambda: RunState(id=""))
    machine: Snapshot = field(default_factory=Snapshot)
    # From the supervisor while it lives, and from the engine afterwards.
    container_state: str = ""
    # The build's RAM at each reading of the machine's, since this viewer attached.
    build_history: deque[int] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))

    @property
    def governing(self) -> GovernorStatus:
        return self.state.live.governing
