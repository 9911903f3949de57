import pytest
from msgspec.structs import replace

from tui.inside.ladder.rungs import bus_gb_per_s
from tui.smoke.links import slowest_link
from tui.smoke.state import LadderGpu


@pytest.mark.parametrize(("ranks", "expected"), [(1, 0), (2, 100), (4, 150), (8, 175)])
def test_bus_bandwidth_is_that_of_nccl_tests(ranks, expected):
    assert bus_gb_per_s(10**9, 0.01, ranks) == pytest.approx(expected)


def gpu(bus, lanes=16, **nvlinks):
    return LadderGpu(
        index=0, uuid=bus, name="", bus=bus, pcie_generation=4, pcie_lanes=lanes, nvlinks=nvlinks
    )


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([gpu("a", switch=12), gpu("b", switch=12)], "NVLink x12"),
        ([gpu("a", b=2, c=4), gpu("b", a=2, d=4)], "NVLink x2"),
        ([gpu("a", b=1), gpu("c", b=1), gpu("b", a=1, c=1)], "NVLink x1"),
        ([gpu("a", b=4), gpu("b", a=4), gpu("c", d=4), gpu("d", c=4)], "PCIe 4 x16"),
        ([gpu("a", unseen=12), gpu("b", unseen=12)], "PCIe 4 x16"),
        ([gpu("a", switch=12), gpu("b")], "PCIe 4 x16"),
        ([gpu("a"), gpu("b", lanes=4)], "PCIe 4 x4"),
    ],
)
def test_the_slowest_link_sets_what_to_expect(gpus, expected):
    assert slowest_link(gpus).name == expected


@pytest.mark.parametrize("sign", [{"name": "NVIDIA GeForce RTX 4090"}, {"without_p2p": ("b",)}])
def test_less_is_expected_of_gpus_without_p2p_and_acs_is_not_blamed(sign):
    link = slowest_link([replace(gpu("a"), **sign), gpu("b")])

    assert link.floor_gb_per_s < 2 < 6 < slowest_link([gpu("a"), gpu("b")]).floor_gb_per_s
    assert "ACS" not in link.advice


def test_geforce_cards_with_a_bridge_do_have_p2p():
    cards = [replace(g, name="NVIDIA GeForce RTX 3090") for g in (gpu("a", b=4), gpu("b", a=4))]

    assert slowest_link(cards).p2p


def test_nothing_is_expected_of_a_link_that_cannot_be_read():
    assert slowest_link([gpu("a"), gpu("b", lanes=0)]) is None
