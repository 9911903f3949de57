"""The peak memory and duration of each target in a build tree, kept for its next build."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from tui.base import paths
from tui.base.errors import StokerError
from tui.inside.governor.curves import PROFILE_LENGTH
from tui.inside.governor.forecast import MOST_TARGETS, TargetRecord

FORMAT = 1
_MOST_STEPS = 50
_MOST_TREES = 200

_Bytes = Annotated[int, msgspec.Meta(ge=1, le=1 << 60)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_Profile = Annotated[str, msgspec.Meta(pattern=rf"\A[0-9a-f]{{{2 * PROFILE_LENGTH}}}\Z")]


class _HistoryHeader(msgspec.Struct):
    format: int


class _HistoryFile(_HistoryHeader):
    # Oldest first.
    targets: list[tuple[str, _Bytes, _Seconds, _Profile]] = []
    work_s: dict[str, _Seconds] = {}


class History:
    def __init__(self, tree: str | Path) -> None:
        self.path = paths.state_home() / "history" / f"{paths.tree_key(tree)}.json"
        self._targets: dict[str, TargetRecord] = {}
        self._work_s: dict[str, float] = {}
        self._unsaved = False

    def load(self) -> None:
        """A missing or damaged file is an empty history. A newer one raises `StokerError`."""
        try:
            content = self.path.read_bytes()
            found = msgspec.json.decode(content, type=_HistoryHeader).format
            if found > FORMAT:
                raise StokerError(
                    f"{self.path} was written by a newer Stoker "
                    f"(format {found}; this one reads {FORMAT}).",
                    "Upgrade Stoker, or delete that file to start a new history for this tree.",
                )
            stored = msgspec.json.decode(content, type=_HistoryFile)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            return
        self.learn(stored.targets)
        self._work_s, self._unsaved = stored.work_s, False

    @property
    def targets(self) -> list[TargetRecord]:
        return list(self._targets.values())[-MOST_TARGETS:]

    def work_s(self, step: str) -> float:
        """The job-seconds that the step took when it last succeeded."""
        return self._work_s.get(step, 0)

    def learn(self, records: Iterable[TargetRecord]) -> None:
        for record in records:
            self._targets.pop(record[0], None)
            self._targets[record[0]] = record
            self._unsaved = True
        if len(self._targets) > MOST_TARGETS * 1.1:
            self._targets = {record[0]: record for record in self.targets}

    def record_work(self, step: str, work_s: float) -> None:
        self._work_s.pop(step, None)
        self._work_s = dict([*self._work_s.items(), (step, work_s)][-_MOST_STEPS:])
        self._unsaved = True

    def save(self) -> None:
        """History only makes builds faster, so failing to save it fails nothing."""
        if not self._unsaved:
            return
        with contextlib.suppress(OSError):
            folder = paths.private_folder(self.path.parent)
            stored = _HistoryFile(FORMAT, self.targets, self._work_s)
            paths.write_atomically(self.path, msgspec.json.encode(stored))
            self._unsaved = False
            by_age = sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
            for stale in by_age[:-_MOST_TREES]:
                stale.unlink()
