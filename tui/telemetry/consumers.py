"""Which users and containers use the most RAM. This reads every process, so do it seldom."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from tui.base.users import user_name
from tui.inside.linux import cgroups, procfs
from tui.telemetry.containers import container_of
from tui.telemetry.model import Consumer, Container

_LISTED = 8

K = TypeVar("K")


@dataclass
class Share:
    """The processes of one user in one cgroup."""

    user: str
    container: Container | None
    memory_bytes: int = 0
    processes: int = 0


def read_shares() -> list[Share]:
    shares: dict[tuple[int, str], Share] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            memory = process.memory_info()
            if not memory.rss:
                continue
            folder = Path(f"/proc/{process.pid}")
            uid, groups = folder.stat().st_uid, os.fsdecode((folder / "cgroup").read_bytes())
            if (uid, groups) not in shares:
                shares[uid, groups] = Share(user_name(uid), container_of(process.pid, groups))
            share = shares[uid, groups]
            # Libraries and mapped files are shared, and the kernel can drop them.
            share.memory_bytes += memory.rss - memory.shared
            share.processes += 1
    for top in cgroups.enclosing("memory")[-1:]:
        for (_, groups), share in shares.items():
            if share.processes > 1 and (charged := _charged_bytes(top, groups)):
                share.memory_bytes = min(share.memory_bytes, charged)
    return list(shares.values())


def _charged_bytes(top: str, cgroup_file: str) -> int | None:
    """What a cgroup really uses. A sum over its processes counts shared pages many times."""
    paths = cgroups.memberships(cgroup_file)
    stat = procfs.read(f"{top}{paths.get('memory') or paths.get('', '/')}/memory.stat")
    return procfs.field(stat, b"total_rss " if "memory" in paths else b"anon ")


def largest(shares: Iterable[tuple[K, Share]], name_of: Callable[[K], str]) -> tuple[Consumer, ...]:
    """Adds up the shares of each owner, and returns the largest sums."""
    sizes: Counter[K] = Counter()
    counts: Counter[K] = Counter()
    for owner, share in shares:
        sizes[owner] += share.memory_bytes
        counts[owner] += share.processes
    return tuple(
        Consumer(name=name_of(owner), memory_bytes=size, processes=counts[owner])
        for owner, size in sizes.most_common(_LISTED)
    )
