"""How a report names GPUs that the test saw under other numbers than the host's."""

import json
from types import SimpleNamespace as Bag

import pytest

from tui.inside.ladder.protocol import RECORD_PREFIX, Spec
from tui.smoke import gpu_names, verdict
from tui.smoke.state import LadderState
from tui.telemetry.model import Gpu, Gpus

INSIDE = [
    {"index": index, "uuid": f"GPU-{uuid}", "name": "A100"} for index, uuid in enumerate("cd")
]
RECORDS = [
    {"kind": "gpus", "gpus": INSIDE, "needed": 2, "total": 2},
    {"kind": "launch", "ranks": [0, 1]},
    {"kind": "failure", "rank": 1, "rung": "train", "cause": "dead", "detail": "was killed"},
]


@pytest.mark.parametrize(
    ("remote", "node", "devices", "words"),
    [
        (False, None, ["GPU 2 A100", "GPU 3 A100"], "rank 1 on GPU 3 was killed"),
        (True, "gpu-07", ["GPU-c A100", "GPU-d A100"], "rank 1 on GPU-d of node gpu-07 was killed"),
    ],
)
def test_a_container_s_own_numbers_are_never_shown(monkeypatch, remote, node, devices, words):
    host = Gpus(devices=tuple(Gpu(index=i, uuid=f"GPU-{uuid}") for i, uuid in enumerate("abcd")))
    monkeypatch.setattr(gpu_names, "read_gpus", lambda: host)
    bench = Bag(
        runtime=Bag(placement=Bag(remote=remote), traits=Bag(has_container=True)),
        settings=Bag(smoke=Bag(nodes=1)),
    )
    ladder = LadderState(Spec("nccl", "gpu"), gpu_names.host_indices(bench))
    if node:
        ladder.node_names[0] = node
    ladder.feed("\n".join(RECORD_PREFIX + json.dumps(record) for record in RECORDS).encode())
    report = verdict.conclude(ladder)

    assert [rank.device for rank in report.ranks] == devices
    assert words in report.summary
