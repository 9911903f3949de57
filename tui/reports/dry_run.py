"""A plan as commands to paste into a shell. Needs no GPU, engine or network."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from msgspec import structs

from tui import runtimes
from tui.base import paths
from tui.base.secrets import MASK, Masker, typed_secrets
from tui.base.text import strip_controls
from tui.config.settings import Settings
from tui.model.plan import Choice, Plan, Step
from tui.recipes.template import quote
from tui.runtimes import layout

_RUN_ID = "by-hand"
_WILDCARD = re.compile(r"(\[[^]]\]|\[!?[\w-]+\]|[*?])")


def render(settings: Settings, plan: Plan) -> str:
    if plan.gpus == "free":
        plan = _with_free_gpus(plan)
    runtime = runtimes.create(settings, plan, _RUN_ID)
    variables = {**runtime.environment(), **settings.env, **_folders(plan)}
    if plan.runtime == "local":
        variables = {name: v for name, v in variables.items() if os.environ.get(name) != v}
        variables["STOKER_PYTHON"] = sys.executable
        commands = [
            _feed("", [_prologue(settings, variables), *_steps(settings, plan, plan.steps)])
        ]
    else:
        # It names a file that only Stoker's own launch copies in.
        if "PIP_CERT" not in settings.env:
            variables.pop("PIP_CERT", None)
        as_root, as_user = (runtime.equivalent_exec(as_root=root) for root in (True, False))
        scripts = [(as_root, [_make_own_folders(variables)])]
        for root, steps in groupby(plan.steps, key=lambda step: step.as_root):
            body = [_prologue(settings, variables), *_steps(settings, plan, steps)]
            scripts.append((as_root if root else as_user, body))
        commands = [_feed(*script, chained=script is not scripts[-1]) for script in scripts]
        commands.insert(0, _launch(settings, plan, runtime.equivalent()))
    text = "\n\n".join(filter(None, [_choices(plan), *commands, _smoke(plan, variables)]))
    named = {**os.environ, **settings.env, **plan.options}
    typed = typed_secrets(plan.commands, [*settings.env.values(), *plan.options.values()])
    masked = _masked(text, named, typed)
    if MASK in masked:
        masked = f"# Put a credential back wherever {MASK} stands.\n{masked}"
    return strip_controls(masked)


def _with_free_gpus(plan: Plan) -> Plan:
    """An engine takes a list."""
    from tui.telemetry.gpus import free_gpus

    free = ",".join(str(gpu.index) for gpu in free_gpus()) or "none"
    choice = Choice("gpus", free, "those that are free now", "--gpus")
    choices = tuple(choice if other.name == "gpus" else other for other in plan.choices)
    return structs.replace(plan, gpus=free, choices=choices)


def _masked(text: str, named: Mapping[str, str], typed: list[str]) -> str:
    """Quoting changes how a secret with an apostrophe is spelled."""
    quoted = {name: value.replace("'", "'\"'\"'") for name, value in named.items()}
    return Masker(named, typed).text(Masker(quoted).text(text))


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}"


def _choices(plan: Plan) -> str:
    return "\n".join(
        _comment(f"{c.name}: {c.value} ({c.reason}; {c.override} changes it)") for c in plan.choices
    )


def _folders(plan: Plan) -> dict[str, str]:
    if plan.runtime == "local":
        source, cache = plan.source, str(paths.cache_home() / "local")
        work = f"{cache}/{_RUN_ID}/{paths.tree_key(source)}"
    else:
        source, cache = layout.source_target(plan.source), layout.cache_target()
        work = layout.work_folder(_RUN_ID)
    return {"STOKER_SOURCE": source, "STOKER_WORK": work, "STOKER_CACHE": cache}


def _launch(settings: Settings, plan: Plan, equivalent: str) -> str:
    if settings.container:
        return _comment("If the container sees the checkout elsewhere, correct STOKER_SOURCE.")
    if plan.runtime == "kubernetes":
        return equivalent
    return f"mkdir -p {shlex.quote(layout.cache_mount().source)}\n{equivalent}"


def _make_own_folders(variables: Mapping[str, str]) -> str:
    folders = shlex.join(variables[name] for name in ("STOKER_WORK", "STOKER_CACHE", "HOME"))
    owner = f'"$(stat -c %u:%g {shlex.quote(variables["STOKER_SOURCE"])})"'
    return f"mkdir -p {folders}\nchown {owner} {folders}"


def _prologue(settings: Settings, variables: Mapping[str, str]) -> str:
    return "\n".join(
        [
            *_exports(variables),
            # By hand there is no governor, so the tool's own width is the only limit.
            f"export STOKER_JOBS={settings.jobs or '$(nproc)'}",
            'export PATH="$STOKER_WORK/venv/bin:$PATH"',
            'mkdir -p "$STOKER_WORK" "$STOKER_CACHE"',
            'cd "$STOKER_SOURCE"',
        ]
    )


def _exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def _steps(settings: Settings, plan: Plan, steps: Iterable[Step]) -> Iterator[str]:
    found_wheel = False
    for step in steps:
        if step.stage == "install" and not found_wheel and (wheel := _wheel(settings, plan)):
            found_wheel = True
            yield f"STOKER_WHEEL={wheel}\nexport STOKER_WHEEL"
        is_script = step.argv[:2] == ("sh", "-ec") and len(step.argv) == 3
        lines = [
            *_exports(step.env),
            *([] if step.cwd == "." else [f"cd -- {shlex.quote(step.cwd)}"]),
            step.argv[2] if is_script else shlex.join(Masker({}).words(step.argv)),
        ]
        # The script is the shell's own input, which a command must not read.
        yield "\n".join([_comment(f"{step.stage}: {step.title}"), "(", *lines, ") < /dev/null"])


def _wheel(settings: Settings, plan: Plan) -> str | None:
    if not plan.wheel:
        return shlex.quote(settings.smoke.wheel) if settings.smoke.wheel else None
    pattern = (
        plan.wheel if plan.wheel.startswith(("/", "$STOKER_")) else f"$STOKER_SOURCE/{plan.wheel}"
    )
    parts = enumerate(_WILDCARD.split(pattern))
    word = "".join(part if index % 2 else quote(part) for index, part in parts if part)
    return f"$(ls -t {word} | head -n 1)"


def _feed(prefix: str, body: list[str], *, chained: bool = False) -> str:
    """A shell of its own, so that a failure ends the script and not the user's terminal."""
    script, end = "\n\n".join(body), "STOKER"
    while end in strip_controls(script).splitlines():
        end += "_"
    return f"{prefix} sh -e <<'{end}'{' &&' * chained}\n{script}\n{end}".lstrip()


def _smoke(plan: Plan, variables: Mapping[str, str]) -> str:
    if not plan.smoke:
        return ""
    python = plan.smoke.python or f"{variables['STOKER_WORK']}/venv/bin/python"
    test = f"the {plan.smoke.framework} test on {plan.smoke.device.upper()}"
    test += f" ({plan.smoke.ranks} ranks)" if plan.smoke.ranks else ""
    return _comment(f"smoke: Stoker would then run {test}, with {python}")
