"""Where steps execute."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tui.config.settings import Settings
    from tui.model.placement import Placement
    from tui.model.plan import Plan
    from tui.runtimes.base import Runtime


def create(
    settings: "Settings", plan: "Plan", run_id: str, placement: "Placement | None" = None
) -> "Runtime":
    """The plan's runtime. Only that one's client library is imported."""
    module = import_module(f"{__name__}.{plan.runtime}")
    runtime_class: type[Runtime] = getattr(module, f"{plan.runtime.capitalize()}Runtime")
    return runtime_class(settings, plan, run_id, placement)
