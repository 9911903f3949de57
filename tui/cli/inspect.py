"""`stoker inspect`."""

import sys
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tui.base.errors import UsageError
from tui.base.text import one_line
from tui.cli.options import Json
from tui.cli.output import print_json, say

if TYPE_CHECKING:
    from tui.cuda.contents import Contents
    from tui.cuda.fit import Machine

_VERDICTS = {"yes": "yes", "no": "no", "unknown": "cannot be told"}


def inspect(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="A wheel, a library, an executable or an object file."),
    ],
    python: Annotated[
        str | None,
        Option(
            metavar="ENV",
            help="The Python, venv or conda environment to judge by. By default, the active one.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Show the kernels in a wheel or library, what it needs, and whether it will run here."""
    from msgspec.structs import asdict

    from tui.cuda.assessment import assess
    from tui.cuda.fit import verdict_of
    from tui.cuda.inspection import examine

    machine = _this_machine(python)
    inspection = examine(Path(file))
    reasons = assess(Path(file), inspection, machine)
    verdict = verdict_of(reasons)
    if json:
        judged = {"verdict": verdict, "reasons": reasons, "environment": machine}
        print_json(asdict(inspection.contents) | judged)
        return
    say(one_line(inspection.contents.name))
    _print_rows(_describe(inspection.contents))
    say(f"\nRuns here, with {machine.executable}: {_VERDICTS[verdict]}")
    _print_rows([(reason.status, f"It {reason.detail}.") for reason in reasons])


def _this_machine(python: str | None) -> "Machine":
    from msgspec.structs import replace

    from tui.cuda.environment import survey_python
    from tui.recipes.environments import active_python, locate_python
    from tui.telemetry.gpus import read_gpus

    chosen = locate_python(python, Path.cwd()) if python else active_python() or sys.executable
    if not Path(chosen).is_file():
        raise UsageError(
            f"--python: there is no Python at {python}.",
            "Give an interpreter, or the folder of a venv or conda environment.",
        )
    machine = survey_python(str(Path(chosen).absolute()))
    gpus = read_gpus()
    capabilities = tuple(filter(None, (gpu.compute_capability for gpu in gpus.devices)))
    return replace(machine, driver_cuda=gpus.cuda_version or "", capabilities=capabilities)


def _describe(contents: "Contents") -> list[tuple[str, str]]:
    from tui.cuda.fit import some_of

    rows = list(contents.summary().items())
    others = [name for name in contents.libraries if name not in contents.cuda_libraries]
    if others:
        rows.append(
            ("Other libraries" if contents.cuda_libraries else "Libraries", ", ".join(others))
        )
    groups: dict[tuple[str, ...], list[str]] = {}
    for file in contents.files:
        groups.setdefault(file.architectures, []).append(file.path)
    if len(groups) > 1:
        rows += [("Kernels in", f"{some_of(v)}: {' '.join(k)}") for k, v in groups.items()]
    return rows


def _print_rows(rows: list[tuple[str, str]]) -> None:
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        say(indent(f"{label:{width}}  {one_line(text)}", "  "))
