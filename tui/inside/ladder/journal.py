"""The files through which a rank reports to its coordinator."""

import json
import os
import time
from typing import Any, List, Optional

from .protocol import Record

_TAIL_BYTES = 16384


class RankJournal:
    """`rank` is None for the process that runs the first rungs alone."""

    def __init__(self, folder: str, rank: Optional[int]) -> None:
        self.rank = rank
        self.name = "probe" if rank is None else f"rank {rank}"
        stem = os.path.join(folder, self.name.replace(" ", "-"))
        self.log_path = stem + ".log"
        self.nccl_path = stem + ".nccl"
        self.stack_path = stem + ".stack"
        self._records_path = stem + ".records"
        self._read_bytes = 0

    def write(self, kind: str, **fields: Any) -> None:
        record = {"kind": kind, "rank": self.rank, **fields}
        with open(self._records_path, "ab") as file:
            file.write(json.dumps(record).encode() + b"\n")

    def fail(self, cause: str, detail: str) -> None:
        self.write("failure", cause=cause, detail=detail, time=time.time())

    def read(self) -> List[Record]:
        """The records that are new since the last call."""
        try:
            with open(self._records_path, "rb") as file:
                file.seek(self._read_bytes)
                lines = file.read().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        self._read_bytes += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]


def read_lines(path: str, tail_bytes: Optional[int] = _TAIL_BYTES) -> List[str]:
    """The end of a file, or with None all of it. A missing file is empty."""
    try:
        with open(path, "rb") as file:
            if tail_bytes is not None and os.path.getsize(path) > tail_bytes:
                file.seek(-tail_bytes, os.SEEK_END)
                file.readline()
            return file.read().decode(errors="replace").splitlines()
    except FileNotFoundError:
        return []
