"""A run's report, as one HTML file or as Markdown. The templates beside this file lay them out."""

import contextlib
import os
import platform
import re
import shlex
import time
from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tui import __version__
from tui.base import secrets
from tui.base.errors import StokerError
from tui.base.secrets import Masker
from tui.base.text import format_duration, format_size, strip_controls
from tui.model.plan import Plan
from tui.model.smoke import SmokeReport
from tui.reports import timeline
from tui.runs.folder import RunFolder
from tui.runs.state import RunState

_TAIL_LINES = 40
_TAIL_BYTES = 64 << 10
_LONGEST_LINE = 400
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
# What Markdown, or GitHub on top of it, would act on within a line.
_MARKDOWN_ACTIVE = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")
_MENTION = re.compile(r"(?<!\S)@(?=\w)")


class _Verbatim(str):
    """Markdown that is safe as it stands."""


def _log_tail(run: RunFolder, masker: Masker) -> str:
    with contextlib.suppress(FileNotFoundError), run.log_path.open("rb") as log:
        start = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        # Masked before lines are cut, since half of a secret is not recognised.
        text = masker.text(log.read(_TAIL_BYTES).decode(errors="replace"))
        lines = text.rstrip().split("\n")[bool(start) :][-_TAIL_LINES:]
        return "\n".join(line.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE] for line in lines)
    return ""


def _versions(state: RunState, plan: Plan | None) -> Iterator[tuple[str, str | None]]:
    yield "Stoker", state.version
    yield "Recipe", state.recipe
    yield "Runtime", state.runtime
    yield "Source", state.source
    if plan:
        yield "Image", plan.image
    if state.placement:
        yield "Image digest", state.placement.image_digest
        yield "Container", state.placement.container
    if plan:
        yield "Image's CUDA", plan.image_cuda
        yield "GPUs", plan.gpus
        yield from plan.options.items()
    system = f"Linux {platform.release()} {platform.machine()}, {' '.join(platform.libc_ver())}"
    yield "Reported by", f"Stoker {__version__} on Python {platform.python_version()}, {system}"


def _commands(state: RunState, plan: Plan | None) -> Iterator[str]:
    if state.equivalent and state.runtime != "local":
        yield f"# launch\n{state.equivalent.strip()}"
    for step in plan.steps if plan else ():
        yield f"# {step.stage}: {step.title}\n{shlex.join(step.argv)}"


def _smoke_setting(smoke: SmokeReport) -> str:
    ranks = f"{len(smoke.ranks)} rank{'' if len(smoke.ranks) == 1 else 's'}" if smoke.ranks else ""
    where = f"{smoke.framework or 'Run'} on {smoke.device.upper()}"
    return ", ".join(filter(None, [where, ranks, smoke.backend, smoke.transport]))


def _contents(run: RunFolder, masker: Masker) -> dict[str, Any]:
    state = run.state()
    try:
        plan = run.plan()
    except StokerError:
        # The events of a damaged run are still worth a report.
        plan = None
    smoke = state.smoke
    return {
        "run": state,
        "started": time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(state.started)),
        "timeline": timeline.build(run.events(), state.elapsed_s),
        "versions": [(name, value) for name, value in _versions(state, plan) if value],
        "findings": list(dict.fromkeys([*state.findings, *(smoke.findings if smoke else ())])),
        "smoke_setting": smoke and _smoke_setting(smoke),
        "commands": "\n".join(_commands(state, plan)),
        "log_tail": "" if state.state == "succeeded" else _log_tail(run, masker),
    }


def _render(template: str, contents: dict[str, Any], **options: Any) -> str:
    filters = options.pop("filters")
    environment = Environment(
        loader=PackageLoader("tui.reports"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    environment.filters.update(filters, size=format_size, duration=format_duration)
    return environment.get_template(template).render(contents)


def _cleaner(masker: Masker) -> Callable[[object], str]:
    return lambda value: masker.text(strip_controls(str(value)))


def as_html(run: RunFolder) -> str:
    masker = secrets.masker()
    clean = _cleaner(masker)

    def prose(text: str) -> Markup:
        return Markup(_CODE_SPAN.sub(r"<code>\1</code>", str(escape(clean(text).strip()))))

    def finalize(value: object) -> object:
        return clean(value) if type(value) is str else value

    contents = _contents(run, masker)
    return _render(
        "report.html", contents, autoescape=True, finalize=finalize, filters={"prose": prose}
    )


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def as_markdown(run: RunFolder) -> str:
    masker = secrets.masker()
    clean = _cleaner(masker)

    def block(text: str) -> _Verbatim:
        text = clean(text).strip("\n")
        return _Verbatim(f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}")

    def inline(value: object) -> str:
        if isinstance(value, _Verbatim):
            return value
        escaped = _MARKDOWN_ACTIVE.sub(r"\\\g<0>", " ".join(clean(value).split()))
        # A backslash does not stop GitHub from calling @someone, but a word joiner does.
        return _MENTION.sub("@\u2060", escaped)

    return _render("report.md", _contents(run, masker), finalize=inline, filters={"block": block})
