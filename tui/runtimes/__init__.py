"""Where steps execute."""

import pkgutil
from typing import TYPE_CHECKING

from tui.config.runtimes import RUNTIMES

if TYPE_CHECKING:
    from tui.config.settings import Settings
    from tui.model.placement import Placement
    from tui.model.plan import Plan
    from tui.runtimes.base import Runtime


def create(
    settings: "Settings", plan: "Plan", run_id: str, placement: "Placement | None" = None
) -> "Runtime":
    """The plan's runtime. Only that one's client library is imported."""
    implementation = RUNTIMES[plan.runtime].implementation
    runtime_class: type[Runtime] = pkgutil.resolve_name(f"{__name__}.{implementation}")
    return runtime_class(settings, plan, run_id, placement)
