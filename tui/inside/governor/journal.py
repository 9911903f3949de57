"""The outputs of unfinished jobs, on disk, so that they can be discarded after a crash."""

import contextlib
import json
import os
from typing import Dict, Iterable, List, Optional

from .outputs import OutputFile, discard

_SPARE_LINES = 2000


class OutputJournal:
    """Each line gives a job's outputs, and replaces earlier lines for that job."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._unfinished: Dict[int, List[OutputFile]] = {}
        self._changed: Dict[int, List[OutputFile]] = {}
        self._lines = 0
        self._descriptor: Optional[int] = None

    def record(self, job: int, outputs: Iterable[OutputFile]) -> None:
        listed = list(outputs)
        if listed:
            self._unfinished[job] = self._changed[job] = listed
        elif self._unfinished.pop(job, None):
            self._changed[job] = []

    def flush(self) -> None:
        """Errors are ignored, so that a full disk does not fail the build."""
        if not self._changed:
            return
        with contextlib.suppress(OSError):
            if self._descriptor is None or self._lines > len(self._unfinished) + _SPARE_LINES:
                self._rewrite()
            else:
                self._append(self._descriptor, self._changed)
        self._changed = {}

    def _append(self, descriptor: int, entries: Dict[int, List[OutputFile]]) -> None:
        os.write(descriptor, (json.dumps(list(entries.items())) + "\n").encode())
        self._lines += len(entries)

    def _rewrite(self) -> None:
        self._close()
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        draft = self._path + ".new"
        self._descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._lines = 0
        self._append(self._descriptor, self._unfinished)
        os.replace(draft, self._path)

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def clear(self) -> None:
        self._close()
        self._unfinished, self._changed = {}, {}
        with contextlib.suppress(OSError):
            os.unlink(self._path)

    def recover(self) -> List[str]:
        """Discard what a dead agent's jobs were writing."""
        unfinished: Dict[int, List[OutputFile]] = {}
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            for line in file:
                # The last line may have been cut short.
                with contextlib.suppress(ValueError, TypeError):
                    for job, outputs in json.loads(line.decode()):
                        unfinished[job] = [OutputFile(*output) for output in outputs]
        discarded = discard(output for outputs in unfinished.values() for output in outputs)
        self.clear()
        return discarded
