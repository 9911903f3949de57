"""Chooses the checks for a plan and a phase, runs them, and words their rows."""

import os
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

from tui.base.errors import StokerError, UsageError
from tui.base.hints import canonical, suggest
from tui.base.secrets import Masker
from tui.base.text import strip_controls
from tui.checks import tools
from tui.checks.definition import (
    NO_RECIPE,
    Definition,
    Inspection,
    Subject,
    Verdict,
    skipped,
    warned,
)
from tui.checks.facts import SYSTEM, System
from tui.checks.fixes import word_fix
from tui.checks.gathering import Source, gather
from tui.checks.inspector import NoAnswerError
from tui.config.settings import Settings
from tui.cuda.tables import Tables, load_tables
from tui.model.check import KERNELS_CHECK, Check, Phase, Status
from tui.model.plan import Needs, Plan
from tui.runtimes.base import Runtime

# Modules of this package that each keep a `Group` in `CHECKS`, in the order shown.
_GROUPS = (
    "machine",
    "disks",
    "driver",
    "cuda",
    "libraries",
    "docker",
    "lxd",
    "kubernetes",
    "source",
    "network",
)
_RUNTIMES = ("docker", "lxd", "kubernetes")


def _group(module: str) -> list[Definition]:
    return list(import_module(f"tui.checks.{module}").CHECKS.definitions)


def all_definitions(tables: Tables, needs: Needs) -> list[Definition]:
    """Every check there is, with those for the tools and modules that `needs` names."""
    grouped = [definition for module in _GROUPS for definition in _group(module)]
    return [*grouped, *tools.definitions(needs, tables.tools), *_group("deep")]


def known_ids(plan: Plan | None = None) -> list[str]:
    definitions = all_definitions(load_tables(), plan.needs if plan else Needs())
    return [*(definition.id for definition in definitions), KERNELS_CHECK]


def validate_skips(names: Iterable[str], plan: Plan | None = None) -> None:
    """Raise `UsageError` for a name that is no check's id.

    A recipe may name any tool or module, so with no plan their ids are taken on trust.
    """
    doubtful = [n for n in names if plan or not canonical(n).startswith(("tool_", "module_"))]
    known = known_ids(plan) if doubtful else []
    for name in doubtful:
        if canonical(name) not in map(canonical, known):
            raise UsageError(
                strip_controls(f"There is no check `{name}` to skip."), suggest(name, known)
            )


def survey_plan(settings: Settings) -> Plan:
    """Stands in where no recipe fits. It needs only what the settings ask for outright."""
    from tui.recipes.hardware import image_cuda

    containerised = settings.image or settings.container or settings.dockerfile
    gpus = settings.gpus or "none"
    return Plan(
        recipe=NO_RECIPE,
        source=settings.source,
        runtime=settings.runtime or ("docker" if containerised else "local"),
        image=settings.image,
        image_cuda=image_cuda(settings.image or ""),
        gpus=gpus,
        needs=Needs(gpu=gpus != "none"),
        builds=False,
    )


def _is_remote(settings: Settings, plan: Plan, runtime: Runtime | None) -> bool:
    if runtime is not None and runtime.placement.remote:
        return True
    if plan.runtime == "docker":
        from tui.checks.engine import is_remote

        return is_remote(settings)
    return plan.runtime == "kubernetes"


def _candidates(subject: Subject, *, survey: bool, deep: bool) -> list[Definition]:
    runtime = subject.plan.runtime
    engine = "docker" if survey and runtime == "local" else runtime
    modules = [name for name in _GROUPS if name == engine or name not in _RUNTIMES]
    surveyed = [name for name, tool in subject.tables.tools.items() if tool.survey]
    found = [definition for module in modules for definition in _group(module)]
    found += tools.definitions(subject.needs, surveyed)
    found = [d for d in found if survey or d.need(subject) != "unrelated"]
    return found + (_group("deep") if deep else [])


def _due(definition: Definition, subject: Subject) -> list[Phase]:
    """The phases in which a check is judged."""
    if set(definition.from_setup) & set(subject.needs.from_setup):
        # The checkout is there before setup, so its state can be told already.
        return ["host", "prepared"] if definition.where == "source" else ["prepared"]
    if definition.where == "host" or (definition.where == "source" and not subject.remote):
        return ["host"]
    if subject.plan.runtime == "local":
        # Once a run has started, the checkout's own programs may be asked too.
        again = any(isinstance(f, Inspection) and f.runs_programs for f in definition.facts)
        return ["host", "launched"] if again else ["host"]
    return (
        ["host", "launched"] if definition.where == "both" and not subject.remote else ["launched"]
    )


class _Rows:
    """Turns verdicts into rows."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._masker = Masker({**os.environ, **subject.settings.env})

    def judge(self, definition: Definition, facts: Sequence[Any], system: Any) -> Check:
        try:
            for fact in facts:
                if isinstance(fact, Exception):
                    raise fact
            verdict = definition.judge(self._subject, *facts)
        except NoAnswerError as error:
            advice = "Run the check again. A dead mount, a stuck driver or heavy load can do this."
            verdict = warned(f"Could not be judged: {error}", advice)
        except StokerError as error:
            verdict = warned(f"Could not be judged: {error.cause}", error.next_step)
        except Exception as error:
            verdict = warned(
                f"The check crashed: {error!r}", "Report this to Stoker's maintainers."
            )
        return self.row(definition, verdict, system if isinstance(system, System) else System())

    def row(self, definition: Definition, verdict: Verdict, system: System) -> Check:
        status, detail = self._soften(definition, verdict)
        fix, commands = word_fix(verdict.fix, self._subject, system)
        return Check(
            id=definition.id,
            status=status,
            title=self._clean(definition.title),
            group=definition.group,
            detail=self._clean(detail),
            why=definition.why,
            fix="" if status == "skip" else self._clean(fix),
            # Masking could unbalance a command's quotes, and a line break could split it.
            admin_commands=tuple(
                c for c in commands if status != "skip" and c.splitlines() == [self._clean(c)]
            ),
        )

    def _soften(self, definition: Definition, verdict: Verdict) -> tuple[Status, str]:
        need = definition.need(self._subject)
        if verdict.absent and need == "unrelated" and self._subject.plan.recipe != NO_RECIPE:
            return "skip", f"{verdict.detail.removesuffix('.')}; this build does not need it"
        if verdict.status == "fail" and need != "required":
            return "warn", verdict.detail
        return verdict.status, verdict.detail

    def _clean(self, text: str) -> str:
        return self._masker.text(strip_controls(text))


def _postponed(definition: Definition, subject: Subject) -> Verdict:
    if "prepared" in _due(definition, subject):
        return skipped("Checked after the setup stage, which provides it")
    place = "pod" if subject.plan.runtime == "kubernetes" else "container"
    return skipped(f"Checked inside the {place}, once it is up")


def run_checks(
    settings: Settings,
    plan: Plan,
    phase: Phase,
    runtime: Runtime | None = None,
    *,
    deep: bool = False,
    survey: bool = False,
    on_row: Callable[[Check], None] | None = None,
) -> list[Check]:
    """The rows of one phase, in display order. They replace earlier rows with the same id.

    The host phase runs nothing from the checkout, and has a `skip` row for each check of a later
    phase. Those need a launched `runtime`. `survey` adds what the plan does not need, which never
    fails. `on_row` gets each row as it is ready, in the calling thread.
    """
    runtime = None if phase == "host" else runtime
    subject = Subject(settings, plan, load_tables(), phase, _is_remote(settings, plan, runtime))
    candidates = _candidates(subject, survey=survey or plan.recipe == NO_RECIPE, deep=deep)
    overridden = set(map(canonical, settings.skip_checks))
    rows, done = _Rows(subject), dict[str, Check]()

    def finish(row: Check) -> None:
        done[row.id] = row
        if on_row:
            on_row(row)

    waiting = []
    for definition in candidates:
        due = phase in _due(definition, subject)
        if canonical(definition.id) in overridden:
            if due or phase == "host":
                finish(rows.row(definition, skipped("Skipped, as you asked"), System()))
        elif due:
            waiting.append(definition)
        elif phase == "host":
            finish(rows.row(definition, _postponed(definition, subject), System()))

    sources = list(dict.fromkeys(s for d in waiting for s in (SYSTEM, *d.facts)))
    facts: dict[Source, Any] = {}
    for source, result in gather(sources, subject, runtime):
        facts[source] = result
        for each in waiting:
            if each.id not in done and all(s in facts for s in (SYSTEM, *each.facts)):
                finish(rows.judge(each, [facts[s] for s in each.facts], facts[SYSTEM]))
    return [done[d.id] for d in candidates if d.id in done]
