"""What a check is made of: the facts that it asks for, and a pure verdict on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tui.config.settings import Settings
from tui.cuda.tables import Tables
from tui.model.check import Phase, Status
from tui.model.plan import Needs, Plan

# Only a required check can fail. An unrelated one is looked at in a survey alone.
Need = Literal["required", "useful", "unrelated"]
# On this machine; where the build runs; the one and then the other; or wherever the checkout is.
Where = Literal["host", "build", "both", "source"]

TIMEOUT_S = 10.0
# The recipe of a plan that stands for no build at all.
NO_RECIPE = "none"


@dataclass(frozen=True)
class Subject:
    """What is being checked."""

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
    def uses_gpus(self) -> bool:
        return self.needs.gpu or self.plan.gpus != "none"

    @property
    def in_runtime_container(self) -> bool:
        """Whether the facts come from the run's container, and not from where Stoker runs."""
        return self.phase != "host" and self.plan.runtime != "local"

    @property
    def before_container(self) -> bool:
        return self.phase == "host" and self.plan.runtime != "local"


@dataclass(frozen=True, eq=False)
class Probe:
    """Facts that Stoker's own process gathers, once for all the checks that ask."""

    gather: Callable[[Subject], Any]
    timeout_s: float = TIMEOUT_S
    # Removes what `gather` has made, when nobody waits for it to finish.
    abandon: Callable[[Subject], None] | None = None


@dataclass(frozen=True, eq=False)
class Inspection:
    """Facts that a function in `tui.inside.probes` gathers in the place being checked."""

    # As `module.function`.
    function: str
    kind: Any
    arguments: Callable[[Subject], Mapping[str, Any]] = lambda _: {}
    timeout_s: float = TIMEOUT_S
    # Whether it starts programs that the host phase may have to leave alone.
    runs_programs: bool = False
    # Whether it loads a library that may crash, and so gets a process to itself.
    isolated: bool = False


@dataclass(frozen=True)
class Fix:
    advice: str = ""
    # Names in the `packages` table, installed with the package manager of the place checked.
    install: tuple[str, ...] = ()
    as_root: tuple[str, ...] = ()
    # Also for root, but they stop other people's work, so a fix script leaves them commented out.
    disruptive: tuple[str, ...] = ()
    as_user: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str
    fix: Fix = Fix()
    # Not installed, as opposed to broken. That is no news where a recipe has no use for it.
    absent: bool = False


def passed(detail: str) -> Verdict:
    return Verdict("pass", detail)


def skipped(detail: str) -> Verdict:
    return Verdict("skip", detail)


def warned(detail: str, fix: Fix | str, *, absent: bool = False) -> Verdict:
    return Verdict("warn", detail, Fix(fix) if isinstance(fix, str) else fix, absent)


def failed(detail: str, fix: Fix | str, *, absent: bool = False) -> Verdict:
    return Verdict("fail", detail, Fix(fix) if isinstance(fix, str) else fix, absent)


def required_if(required: object, useful: object = False) -> Need:
    return "required" if required else "useful" if useful else "unrelated"


@dataclass(frozen=True, kw_only=True)
class Definition:
    id: str
    title: str
    group: str
    why: str
    # Called with the subject, then with the result of each of `facts`.
    judge: Callable[..., Verdict]
    facts: tuple[Probe | Inspection, ...] = ()
    need: Callable[[Subject], Need] = lambda _: "required"
    where: Where = "host"
    # Any of these in `needs.from_setup` puts this check off until after `setup`.
    from_setup: tuple[str, ...] = ()


Judge = Callable[..., Verdict]


class Group:
    """The checks under one heading. A module of checks keeps its own in `CHECKS`."""

    def __init__(self, name: str, need: Callable[[Subject], Need] = lambda _: "required") -> None:
        self.name = name
        self.definitions: list[Definition] = []
        self._need = need

    def add(
        self,
        check_id: str,
        title: str,
        *facts: Probe | Inspection,
        why: str,
        need: Callable[[Subject], Need] | None = None,
        where: Where = "host",
        from_setup: tuple[str, ...] = (),
    ) -> Callable[[Judge], Judge]:
        """Register the decorated verdict function."""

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
