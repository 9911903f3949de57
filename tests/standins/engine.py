"""A container runtime whose one "container" is this machine."""

from tui.config.settings import Settings
from tui.model.plan import Plan
from tui.runtimes.container import ContainerRuntime, FoundContainer
from tui.runtimes.execution import ClientExecution


def _unused(*_, **__):
    raise NotImplementedError


class PretendEngine(ContainerRuntime):
    """Commands run on the host, with `variables` as the image's environment."""

    def __init__(self, source, variables):
        settings = Settings(source=str(source), container="this-machine")
        super().__init__(settings, Plan(recipe="test", source=str(source), runtime="docker"), "run")
        self._assignments = [f"{name}={value}" for name, value in variables.items()]

    def _open(self, report):
        self._reuse_or_create(report)
        return self._place(self.plan.source)

    def _find(self):
        return FoundContainer(labels={}, state="running", details={})

    def _start(self, argv):
        return ClientExecution(["env", *self._assignments, *argv])

    _specify = _new_name = _create = _ensure_running = _delete = _interact = _unused
    _list_command = _equivalent = engine_address = leftovers = _unused
