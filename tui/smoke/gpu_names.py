"""What the user calls the GPUs of a test. A container numbers its own GPUs from 0."""

from collections.abc import Mapping

from tui.smoke.context import StageContext
from tui.telemetry.gpus import read_gpus


def host_indices(context: StageContext) -> Mapping[str, int] | None:
    """This machine's index for each UUID. None where the test sees the very same numbers."""
    if context.runtime.placement.remote or context.settings.smoke.nodes > 1:
        return {}
    if not context.runtime.traits.has_container:
        return None
    return {gpu.uuid: gpu.index for gpu in read_gpus().devices if gpu.uuid}
