"""The outputs of unfinished jobs, on disk, so that they can be set aside after a crash."""

import contextlib
import json
import os
import time
from typing import Collection, Dict, Iterable, List, Optional

from .outputs import OutputFile

_SPARE_LINES = 2000
# The journal's own date says until when it was true. A file that was written later may have been
# finished by a job that outlived the agent. A compiler's target gets more doubt, since it is
# always made again.
_TOUCH_EVERY_S = 0.5
_STALE_AFTER_S = 1.5
_STALE_AFTER_FOR_COMPILER_S = 600.0


class OutputJournal:
    """Each line gives a process's outputs, and replaces earlier lines for that process."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._unfinished: Dict[int, List[OutputFile]] = {}
        self._changed: Dict[int, List[OutputFile]] = {}
        self._lines = 0
        self._touched_at = 0.0
        self._descriptor: Optional[int] = None

    def record(self, pid: int, outputs: Iterable[OutputFile]) -> None:
        listed = list(outputs)
        if listed:
            self._unfinished[pid] = self._changed[pid] = listed
        elif self._unfinished.pop(pid, None):
            self._changed[pid] = []

    def flush(self) -> None:
        """Errors are ignored, so that a full disk does not fail the build."""
        now = time.monotonic()
        if not self._changed and (not self._unfinished or now - self._touched_at < _TOUCH_EVERY_S):
            return
        self._touched_at = now
        with contextlib.suppress(OSError):
            if self._descriptor is None or self._lines > len(self._unfinished) + _SPARE_LINES:
                self._rewrite()
            elif self._changed:
                self._append(self._descriptor, self._changed)
            else:
                os.utime(self._descriptor)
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

    def half_written(self, survivors: Collection[int]) -> List[OutputFile]:
        """What a dead agent's jobs were writing. `survivors` are its processes that still live."""
        unfinished: Dict[int, List[OutputFile]] = {}
        true_until = 0.0
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            true_until = os.fstat(file.fileno()).st_mtime
            for line in file:
                # The last line may have been cut short.
                with contextlib.suppress(ValueError, TypeError):
                    for pid, outputs in json.loads(line.decode()):
                        unfinished[pid] = [OutputFile(*output) for output in outputs]

        def was_cut_short(output: OutputFile) -> bool:
            later_s = (output.written_at or 0) - true_until
            if output.is_remade:
                return later_s < _STALE_AFTER_FOR_COMPILER_S
            # If the build went on, a process that is gone has finished.
            return later_s < _STALE_AFTER_S and not survivors

        # A process that still lives has certainly not finished.
        return [
            output._replace(done_marker="") if pid in survivors else output
            for pid, outputs in unfinished.items()
            for output in outputs
            if pid in survivors or was_cut_short(output)
        ]
