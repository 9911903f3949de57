"""What the links between some GPUs should give an all-reduce."""

from collections.abc import Sequence
from typing import NamedTuple

from tui.smoke.state import LadderGpu

# GB/s in one direction. The first NVLink gave 20, and every later one at least 25.
_NVLINK_GB_PER_S = 20
_PCIE_LANE_GB_PER_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
# The share of a link's rate below which a warning is given. Without P2P every byte goes through
# the host's memory, which all GPUs share, and perhaps between its sockets too.
_WARN_SHARE = 0.2
_WARN_SHARE_WITHOUT_P2P = 0.05


class Link(NamedTuple):
    name: str
    gb_per_s: float
    p2p: bool = True

    @property
    def floor_gb_per_s(self) -> float:
        return self.gb_per_s * (_WARN_SHARE if self.p2p else _WARN_SHARE_WITHOUT_P2P)

    @property
    def advice(self) -> str:
        if self.p2p:
            return "check that NCCL uses P2P, that ACS is off, and that nothing else uses the GPUs"
        return (
            "these GPUs have no P2P, so check that NCCL uses shared memory (SHM) rather than "
            "sockets, and that nothing else is using the GPUs or the host's memory bandwidth"
        )


def have_p2p(gpus: Sequence[LadderGpu]) -> bool:
    """Some drivers claim P2P over PCIe for GeForce cards, which do not support it."""
    buses = {gpu.bus for gpu in gpus}
    lacking = any("GeForce" in gpu.name or buses.intersection(gpu.without_p2p) for gpu in gpus)
    return _joined_by_nvlink(gpus) or not lacking


def slowest_link(gpus: Sequence[LadderGpu]) -> Link | None:
    if _joined_by_nvlink(gpus):
        peers = {"switch", *(gpu.bus for gpu in gpus)}
        links = min(sum(n for peer, n in gpu.nvlinks.items() if peer in peers) for gpu in gpus)
        return Link(f"NVLink x{links}", links * _NVLINK_GB_PER_S)
    slots = [
        Link(
            f"PCIe {gpu.pcie_generation} x{gpu.pcie_lanes}",
            _PCIE_LANE_GB_PER_S.get(gpu.pcie_generation, 0) * gpu.pcie_lanes,
        )
        for gpu in gpus
    ]
    slowest = min(slots, key=lambda link: link.gb_per_s)
    return slowest._replace(p2p=have_p2p(gpus)) if slowest.gb_per_s else None


def _joined_by_nvlink(gpus: Sequence[LadderGpu]) -> bool:
    """Whether NVLink connects them all. Bridges join only pairs, and PCIe carries the rest."""
    reached, outside = {gpus[0].bus, *gpus[0].nvlinks}, list(gpus[1:])
    while joining := [gpu for gpu in outside if _touches(gpu, reached)]:
        outside = [gpu for gpu in outside if gpu not in joining]
        reached.update(peer for gpu in joining for peer in gpu.nvlinks)
    return bool(gpus[0].nvlinks) and not outside


def _touches(gpu: LadderGpu, reached: set[str]) -> bool:
    return bool(gpu.nvlinks) and (gpu.bus in reached or "switch" in reached & gpu.nvlinks.keys())
