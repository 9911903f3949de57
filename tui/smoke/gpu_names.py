"""What the user calls the GPUs of a test. A container numbers its own GPUs from 0."""

import contextlib
from collections.abc import Mapping

from tui.errors import StokerError
from tui.runs.workbench import Workbench
from tui.telemetry.gpus import read_gpus


def host_indices(bench: Workbench) -> Mapping[str, int] | None:
    """This machine's index for each UUID. None where the test sees the very same numbers."""
    if bench.runtime.placement.remote or bench.settings.smoke.nodes > 1:
        return {}
    if bench.plan.runtime == "local":
        return None
    return {gpu.uuid: gpu.index for gpu in read_gpus().devices if gpu.uuid}


def cluster_node(bench: Workbench) -> str:
    """The node of a run's own pod. Empty in other runtimes, where the user chose the machine."""
    if bench.plan.runtime == "kubernetes":
        from tui.runtimes.kubernetes.runtime import KubernetesRuntime

        assert isinstance(bench.runtime, KubernetesRuntime)
        with contextlib.suppress(StokerError):
            if pod := bench.runtime.kubectl.get("pod", bench.runtime.name):
                return str(pod["spec"].get("nodeName", ""))
    return ""
