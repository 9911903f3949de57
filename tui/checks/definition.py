"""What a check is made of: the facts that it asks for, and a pure function that judges them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tui.checks.judgement import Judgement
from tui.config.runtimes import RUNTIMES, RuntimeTraits
from tui.config.settings import Settings
from tui.cuda.tables import Tables
from tui.model.check import Phase
from tui.model.plan import Needs, Plan

# Only a required check can fail, and a useful one can warn. An unrelated one is run only in a
# survey, which is what `stoker check` makes.
Need = Literal["required", "useful", "unrelated"]
# Where the facts come from: this machine (host), the place where the build runs (build), first one
# and then the other (both), or the machine that has the checkout (source).
Where = Literal["host", "build", "both", "source"]
Judge = Callable[..., Judgement]

TIMEOUT_S = 10.0
# The recipe's name in the plan for a folder that no recipe fits.
NO_RECIPE = "none"


@dataclass(frozen=True)
class CheckContext:
    """The run that is being checked, and how far it has got."""

    settings: Settings
    plan: Plan
    tables: Tables
    phase: Phase = "host"
    # Whether the build uses another machine's GPUs and RAM.
    remote: bool = False

    @property
    def needs(self) -> Needs:
        return self.plan.needs

    @property
    def traits(self) -> RuntimeTraits:
        return RUNTIMES[self.plan.runtime]

    @property
    def builds_on_host(self) -> bool:
        return not self.traits.has_container

    @property
    def uses_gpus(self) -> bool:
        return self.needs.gpu or self.plan.gpus != "none"

    @property
    def in_runtime_container(self) -> bool:
        """Whether the facts come from the run's container, and not from where Stoker runs."""
        return self.phase != "host" and not self.builds_on_host

    @property
    def before_container(self) -> bool:
        """Whether the build will run in a container that has not been started yet."""
        return self.phase == "host" and not self.builds_on_host


@dataclass(frozen=True, eq=False)
class HostFact:
    """Facts that Stoker's own process gathers, once for all the checks that ask."""

    gather: Callable[[CheckContext], Any]
    timeout_s: float = TIMEOUT_S
    # Removes what `gather` has made, when nobody waits for it to finish.
    abandon: Callable[[CheckContext], None] | None = None


@dataclass(frozen=True, eq=False)
class RuntimeFact:
    """Facts that a function in `tui.inside.probes` gathers in the place being checked."""

    # As `module.function`.
    function: str
    # The type that its JSON result is converted to.
    kind: Any
    arguments: Callable[[CheckContext], Mapping[str, Any]] = lambda _: {}
    timeout_s: float = TIMEOUT_S
    # Whether it starts programs. Those that the checkout chooses are not started in the host phase.
    runs_programs: bool = False
    # Whether it loads a library that may crash, and so gets a process to itself.
    isolated: bool = False


def required_if(condition: object, otherwise: Need = "unrelated") -> Need:
    return "required" if condition else otherwise


def useful_if(condition: object) -> Need:
    return "useful" if condition else "unrelated"


@dataclass(frozen=True, kw_only=True)
class Definition:
    id: str
    title: str
    group: str
    why: str
    # Called with the context, then with the result of each of `facts`.
    judge: Judge
    facts: tuple[HostFact | RuntimeFact, ...] = ()
    need: Callable[[CheckContext], Need] = lambda _: "required"
    where: Where = "host"
    # If the setup stage installs any of these, the check waits until after it.
    from_setup: tuple[str, ...] = ()


class CheckGroup:
    """The checks under one heading. A module of checks keeps its own in `CHECKS`."""

    def __init__(
        self, name: str, need: Callable[[CheckContext], Need] = lambda _: "required"
    ) -> None:
        self.name = name
        self.definitions: list[Definition] = []
        self._need = need

    def add(
        self,
        check_id: str,
        title: str,
        *facts: HostFact | RuntimeFact,
        why: str,
        need: Callable[[CheckContext], Need] | None = None,
        where: Where = "host",
        from_setup: tuple[str, ...] = (),
    ) -> Callable[[Judge], Judge]:
        """Register the decorated function as the judge of a new check."""

        def register(judge: Judge) -> Judge:
            self.definitions.append(
                Definition(
                    id=check_id,
                    title=title,
                    group=self.name,
                    why=why,
                    judge=judge,
                    facts=facts,
                    need=need or self._need,
                    where=where,
                    from_setup=from_setup,
                )
            )
            return judge

        return register
