"""What the user calls the GPUs of a test. A container numbers its own GPUs from 0."""

import contextlib
from collections.abc import Mapping

from tui.base.errors import StokerError
from tui.smoke.context import StageContext
from tui.telemetry.gpus import read_gpus


def host_indices(context: StageContext) -> Mapping[str, int] | None:
    """This machine's index for each UUID. None where the test sees the very same numbers."""
    if context.runtime.placement.remote or context.settings.smoke.nodes > 1:
        return {}
    if context.plan.runtime == "local":
        return None
    return {gpu.uuid: gpu.index for gpu in read_gpus().devices if gpu.uuid}


def cluster_node(context: StageContext) -> str:
    """The node of a run's own pod. Empty in other runtimes, where the user chose the machine."""
    if context.plan.runtime == "kubernetes":
        from tui.runtimes.kubernetes.runtime import KubernetesRuntime

        assert isinstance(context.runtime, KubernetesRuntime)
        with contextlib.suppress(StokerError):
            if pod := context.runtime.kubectl.get("pod", context.runtime.name):
                return str(pod["spec"].get("nodeName", ""))
    return ""
