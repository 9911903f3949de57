"""Keeps half-written files from being taken for finished ones, without losing any."""

import contextlib
import os
import re
import shutil
from typing import Iterable, List

from ..linux import files
from .build_tools import is_ninja_log
from .outputs import COARSE_CLOCK_S, OutputFile, created_at

# Older than any source. Make reads a time of zero as a missing file.
_LONG_AGO_S = 86400


def _is_in_ninja_log(output: OutputFile) -> bool:
    name = re.escape(os.fsencode(os.path.basename(output.path)))
    return files.search(output.done_marker, re.compile(rb"[\t/]%s\t" % name)) is not None


class SetAside:
    def __init__(self, folder: str, source: str) -> None:
        self._folder = folder
        self._source = os.path.realpath(source).rstrip("/") + "/"
        self._sentences: List[str] = []

    def take_sentences(self) -> List[str]:
        """What it has done since the last call, for the log."""
        sentences, self._sentences = self._sentences, []
        return sentences

    def _name(self, path: str) -> str:
        return path[len(self._source) :] if path.startswith(self._source) else path

    def _free_place(self, path: str) -> str:
        first = place = os.path.join(self._folder, self._name(path).lstrip("/"))
        number = 1
        while os.path.lexists(place):
            number += 1
            place = f"{first}.{number}"
        return place

    def move(self, outputs: Iterable[OutputFile]) -> None:
        for path in sorted({output.path for output in outputs if output.written_at is not None}):
            place = self._free_place(path)
            try:
                os.makedirs(os.path.dirname(place), exist_ok=True)
                shutil.move(path, place)
            except OSError:
                # The run's disk may be full, and a rename needs no space.
                with contextlib.suppress(OSError):
                    os.unlink(place)
                place = self._rename(path)
            if place:
                self._sentences.append(f"Moved the half-written {self._name(path)} to {place}")

    def move_doubtful(self, outputs: Iterable[OutputFile]) -> None:
        """For jobs that may have finished unseen. The build makes again whatever is moved."""
        for output in sorted(outputs, key=lambda output: output.may_be_marked_done):
            if output.may_be_marked_done:
                if not is_ninja_log(output.done_marker):
                    self.undo_target(output.done_marker, (output.written_at or 0) - COARSE_CLOCK_S)
                elif not _is_in_ninja_log(output):
                    # Either the job has finished, or ninja runs it again.
                    continue
            self.move([output])

    def _rename(self, path: str) -> str:
        place = path + ".partial"
        while os.path.lexists(place):
            place += "~"
        try:
            os.rename(path, place)
        except OSError as error:
            self._sentences.append(
                f"{self._name(path)} is half-written and could not be moved: {error.strerror}. "
                "Remove it before you build again."
            )
            return ""
        return place

    def undo_target(self, path: str, new_after: float) -> None:
        """Have make run its recipe again. An older file may hold earlier content, and so stays."""
        if created_at(path) >= new_after:
            self.move([OutputFile(path, False, 0)])
            return
        with contextlib.suppress(OSError):
            os.utime(path, (_LONG_AGO_S, _LONG_AGO_S))
            self._sentences.append(
                f"The job that makes {self._name(path)} was cut short. The file is left in "
                "place, with an old date so that it is made again."
            )
