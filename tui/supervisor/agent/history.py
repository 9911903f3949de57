"""The memory and duration of each target in a project, kept for its next build.

Each tree has a file. A tree without one starts from the project's latest build in another tree,
and failing that from the targets that its recipe ships.
"""

import contextlib
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from tui.base import paths
from tui.base.errors import StokerError
from tui.inside.governor.records import MOST_TARGETS, TargetRecord, short_name
from tui.model.governor import Profile
from tui.model.plan import Plan
from tui.recipes import shipped_targets
from tui.supervisor.agent.project import project_keys

FORMAT = 2
_MOST_STEPS = 50
_MOST_TREES = 200
# The shares of a job's life at which format 1 noted its memory.
_FORMAT_1_MARKS = (0, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1)

_Bytes = Annotated[int, msgspec.Meta(ge=1, le=1 << 60)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _HistoryHeader(msgspec.Struct):
    format: int


class _HistoryFile(_HistoryHeader):
    # Oldest first.
    targets: list[tuple[str, _Bytes, _Seconds, Profile]] = []
    work_s: dict[str, _Seconds] = {}


def _in_equal_parts(profile: str) -> str:
    """Convert a profile of format 1, in which memory changes evenly between two marks."""
    marks, levels = _FORMAT_1_MARKS, bytes.fromhex("00" + profile)
    edges = []
    for share in (part / 16 for part in range(16)):
        at = bisect_right(marks, share)
        passed = (share - marks[at - 1]) / (marks[at] - marks[at - 1])
        edges.append(round(levels[at - 1] + passed * (levels[at] - levels[at - 1])))
    return bytes(map(max, edges, [*edges[1:], levels[-1]])).hex()


def _read(path: Path) -> _HistoryFile | None:
    """None if it is missing or damaged. A newer format raises `StokerError`."""
    try:
        content = path.read_bytes()
        found = msgspec.json.decode(content, type=_HistoryHeader).format
        if found > FORMAT:
            raise StokerError(
                f"{path} was written by a newer Stoker (format {found}; this one reads {FORMAT}).",
                "Upgrade Stoker, or delete that file to start a new history for this tree.",
            )
        stored = msgspec.json.decode(content, type=_HistoryFile)
        if found == 1:
            stored.targets = [(*row[:3], _in_equal_parts(row[3])) for row in stored.targets]
    except (OSError, ValueError, IndexError, RecursionError, msgspec.DecodeError):
        return None
    return stored


class History:
    def __init__(self, plan: Plan) -> None:
        self.path = paths.state_home() / "history" / f"{paths.tree_key(plan.source)}.json"
        # The recipe's own targets, until the project has been built to the end here.
        self.shipped: shipped_targets.Shipped | None = None
        self._plan = plan
        self._project_links: list[Path] = []
        self._targets: dict[str, TargetRecord] = {}
        self._work_s: dict[str, float] = {}
        self._unsaved = False

    def load(self) -> None:
        """Raises `StokerError` if the tree's own file has a newer format."""
        self._project_links = [
            self.path.with_name(f"{key}.project") for key in project_keys(self._plan)
        ]
        stored = _read(self.path)
        for link in self._project_links:
            with contextlib.suppress(StokerError):
                stored = stored or _read(link)
        if stored:
            self.learn(stored.targets)
            self._work_s, self._unsaved = stored.work_s, False
        builds = [step.title for step in self._plan.steps if step.stage == "build"]
        if not any(map(self.work_s, builds)):
            self.shipped = shipped_targets.load(self._plan)

    @property
    def targets(self) -> list[TargetRecord]:
        """What earlier builds of the project measured, oldest first."""
        return list(self._targets.values())[-MOST_TARGETS:]

    @property
    def expected_targets(self) -> list[TargetRecord]:
        """Those, after the shipped ones that no build has measured."""
        measured = {short_name(name) for name in self._targets} if self.shipped else ()
        shipped = self.shipped.targets if self.shipped else []
        return [row for row in shipped if short_name(row[0]) not in measured] + self.targets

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
            for link in folder.glob("*.project"):
                if link in self._project_links or not link.exists():
                    link.unlink()
            for link in self._project_links:
                link.symlink_to(self.path.name)
