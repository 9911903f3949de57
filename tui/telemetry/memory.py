"""RAM, swap and pressure, from what the probe read."""

from msgspec import Struct

from tui.inside.probes.telemetry import MemoryProbe
from tui.telemetry.model import Memory, Pressure


class RawMemory(Struct):
    host: str
    total: int
    limit: int
    available: int
    in_cgroup: bool
    swap_total: int
    swap_used: int
    pressure: tuple[float, float] | None

    def as_memory(self) -> Memory:
        if not self.limit:
            return Memory().explained("/proc/meminfo cannot be read")
        available = min(max(self.available, 0), self.limit)
        waits = self.pressure
        return Memory(
            total_bytes=self.total,
            limit_bytes=self.limit,
            limit_source="cgroup" if self.in_cgroup else "machine",
            used_bytes=self.limit - available,
            available_bytes=available,
            swap_total_bytes=self.swap_total,
            swap_used_bytes=self.swap_used,
            pressure=Pressure(some_percent=waits[0], full_percent=waits[1]) if waits else None,
            missing={} if waits else {"pressure": "needs Linux 4.20 or newer, with PSI on"},
        )


def read_memory(probe: MemoryProbe | None = None) -> Memory:
    """This machine's memory, without its users. Pass the same probe when reading often."""
    return RawMemory(**(probe or MemoryProbe()).read()).as_memory()
