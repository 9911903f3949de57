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
class Usage:
    """The processes of one user in one cgroup."""

    user: str
    container: Container | None
    memory_bytes: int = 0
    processes: int = 0


def read_usage() -> list[Usage]:
    usages: dict[tuple[int, str], Usage] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            memory = process.memory_info()
            if not memory.rss:
                continue
            folder = Path(f"/proc/{process.pid}")
            uid, cgroup_text = folder.stat().st_uid, os.fsdecode((folder / "cgroup").read_bytes())
            if (uid, cgroup_text) not in usages:
                usages[uid, cgroup_text] = Usage(
                    user_name(uid), container_of(process.pid, cgroup_text)
                )
            usage = usages[uid, cgroup_text]
            # Libraries and mapped files are shared, and the kernel can drop them.
            usage.memory_bytes += memory.rss - memory.shared
            usage.processes += 1
    enclosing = cgroups.enclosing("memory")
    for (_, cgroup_text), usage in usages.items():
        # A single process cannot have counted a page twice.
        can_overlap = usage.processes > 1
        if enclosing and can_overlap and (charged := _charged_bytes(enclosing[-1], cgroup_text)):
            usage.memory_bytes = min(usage.memory_bytes, charged)
    return list(usages.values())


def _charged_bytes(outermost_cgroup: str, cgroup_text: str) -> int | None:
    """What a cgroup really uses. A sum over its processes counts shared pages many times."""
    paths = cgroups.memberships(cgroup_text)
    # Version 1 has a `memory` hierarchy. Version 2 has only one, with an empty name.
    stat = procfs.read(f"{outermost_cgroup}{paths.get('memory') or paths.get('', '/')}/memory.stat")
    return procfs.field(stat, b"total_rss " if "memory" in paths else b"anon ")


def largest(usages: Iterable[tuple[K, Usage]], name_of: Callable[[K], str]) -> tuple[Consumer, ...]:
    """Adds up the usage of each owner, and returns the largest sums."""
    sizes: Counter[K] = Counter()
    counts: Counter[K] = Counter()
    for owner, usage in usages:
        sizes[owner] += usage.memory_bytes
        counts[owner] += usage.processes
    return tuple(
        Consumer(name=name_of(owner), memory_bytes=size, processes=counts[owner])
        for owner, size in sizes.most_common(_LISTED)
    )
