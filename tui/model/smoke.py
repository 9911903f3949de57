"""The state of a smoke test, while it runs and afterwards."""

from typing import Literal

from msgspec import Struct

from tui.config.settings import Device
from tui.model.finding import Finding

# How the summary begins for a GPU build that was told to use no GPU.
UNTESTED = "built, unproven"
# "unproven" is such a build, or a sound one on a machine with too few free GPUs.
Verdict = Literal["running", "waiting", "passed", "failed", "unproven"]
RungStatus = Literal["pending", "running", "pass", "warn", "fail", "skip"]


class Rung(Struct, frozen=True, kw_only=True):
    name: str
    status: RungStatus = "pending"
    detail: str = ""
    elapsed_s: float = 0


class Rank(Struct, frozen=True, kw_only=True):
    rank: int
    device: str = ""
    node: str = ""
    status: str = ""


class Bandwidth(Struct, frozen=True):
    size_bytes: int
    bus_gb_per_s: float


class SmokeReport(Struct, frozen=True, kw_only=True):
    verdict: Verdict = "running"
    summary: str = ""
    framework: str = ""
    device: Device = "gpu"
    backend: str = ""
    transport: str = ""
    rungs: tuple[Rung, ...] = ()
    ranks: tuple[Rank, ...] = ()
    losses: tuple[float, ...] = ()
    bandwidth: tuple[Bandwidth, ...] = ()
    findings: tuple[Finding, ...] = ()
