"""Printing for people and for programs."""

import os
import sys
from collections.abc import Iterable, Sequence
from textwrap import indent
from typing import TYPE_CHECKING

import msgspec

from tui.base.secrets import mask
from tui.base.text import format_table, strip_controls

if TYPE_CHECKING:
    from tui.model.finding import Finding


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def say(text: str = "", *, error: bool = False) -> None:
    """Print text with no credentials and nothing that a terminal would obey."""
    print(strip_controls(mask(text)), file=sys.stderr if error else sys.stdout, flush=True)


def print_json(data: object) -> None:
    """Structs, and whatever else JSON can hold."""
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(data)) + b"\n")
    sys.stdout.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    say(format_table(header, rows))


def print_findings(findings: Sequence["Finding"], *, error: bool = False) -> None:
    for finding in findings:
        parts = [
            indent(finding.text, "> "),
            finding.explanation.strip(),
            f"Fix: {finding.fix.strip()}" if finding.fix else "",
        ]
        heading = f"{finding.title or finding.cause} [{finding.reference}]"
        say("\n".join(["", heading, *(indent(part, "  ") for part in parts if part)]), error=error)
