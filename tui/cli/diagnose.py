"""`stoker diagnose`."""

import sys
from typing import Annotated

from typer import Argument

from tui.base.errors import UsageError
from tui.cli.options import Json
from tui.cli.output import print_findings, print_json, say


def diagnose(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="A log, compressed or not; - is standard input."),
    ],
    json: Json = False,
) -> None:
    """Name the root cause of a failure in any log."""
    from tui.diagnosis import diagnose_file
    from tui.diagnosis.reading import diagnose_stream
    from tui.diagnosis.rules import check_user_rules

    check_user_rules()
    if file != "-":
        findings = diagnose_file(file)
    elif sys.stdin is None:
        raise UsageError("Standard input is closed.", "Pipe a log in, or give its path.")
    else:
        findings = diagnose_stream(sys.stdin.buffer, "Standard input")
    if json:
        print_json({"findings": findings})
    elif findings:
        print_findings(findings)
    else:
        say("No failure found.")
