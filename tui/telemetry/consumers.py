"""Whose memory it is. This walks every process, so it is done seldom."""

import contextlib
import os
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from tui.base.users import user_name
from tui.inside.linux import cgroups, procfs
from tui.telemetry.containers import container_of
from tui.telemetry.model import Container

KEPT = 8

K = TypeVar("K", bound=Hashable)


@dataclass
class Share:
    """The processes of one user in one cgroup."""

    uid: int
    cgroups: str
    any_pid: int
    memory_bytes: int = 0
    processes: int = 0


@dataclass(frozen=True)
class Consumers:
    """Each is (who, bytes, processes), largest first."""

    users: list[tuple[str, int, int]]
    containers: list[tuple[Container, int, int]]


def _shares() -> list[Share]:
    shares: dict[tuple[int, str], Share] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            memory = process.memory_info()
            if not memory.rss:
                continue
            folder = Path(f"/proc/{process.pid}")
            uid, groups = folder.stat().st_uid, os.fsdecode((folder / "cgroup").read_bytes())
            share = shares.setdefault((uid, groups), Share(uid, groups, process.pid))
            # Libraries and mapped files are shared, and the kernel can drop them.
            share.memory_bytes += memory.rss - memory.shared
            share.processes += 1
    for top in cgroups.enclosing("memory")[-1:]:
        for share in shares.values():
            if share.processes > 1 and (charged := _charged_bytes(top, share.cgroups)):
                share.memory_bytes = min(share.memory_bytes, charged)
    return list(shares.values())


def _charged_bytes(top: str, memberships: str) -> int | None:
    """What a cgroup really holds. Forked workers each count the pages that they still share."""
    paths = dict(line.split(":", 2)[1:] for line in memberships.splitlines() if line.count(":") > 1)
    stat = procfs.read(f"{top}{paths.get('memory') or paths.get('', '/')}/memory.stat")
    return procfs.field(stat, b"total_rss " if "memory" in paths else b"anon ")


def _largest(shares: Iterable[tuple[K, Share]]) -> list[tuple[K, int, int]]:
    sizes: Counter[K] = Counter()
    counts: Counter[K] = Counter()
    for who, share in shares:
        sizes[who] += share.memory_bytes
        counts[who] += share.processes
    return [(who, size, counts[who]) for who, size in sizes.most_common(KEPT)]


def read_consumers() -> Consumers:
    shares = _shares()
    contained = ((container_of(share.any_pid, share.cgroups), share) for share in shares)
    return Consumers(
        users=_largest((user_name(share.uid), share) for share in shares),
        containers=_largest((container, share) for container, share in contained if container),
    )
