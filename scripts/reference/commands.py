"""The commands and their flags, from the command line itself."""

from typer.main import get_command

from tui.cli.main import make_app
from tui.cli.options import shared_parameters


def _usage(parameter) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return f"{parameter.opts[0]}{value}"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def render() -> str:
    commands = get_command(make_app()).commands
    shared = {parameter.name for parameter in shared_parameters()}
    lines = ["| Command or flag | Does |", "|---|---|"]
    for name, command in commands.items():
        takes_shared = shared <= {parameter.name for parameter in command.params}
        own = [p for p in command.params if not (takes_shared and p.name in shared)]
        arguments = [_usage(p) for p in own if p.param_type_name == "argument"]
        summary = command.help.split("\n\n")[0] + " Takes the shared flags." * takes_shared
        lines.append(_row(f"**`{' '.join(['stoker', name, *arguments])}`**", summary))
        lines += [
            _row(f"`{_usage(p)}`", p.help or "") for p in own if p.param_type_name == "option"
        ]
    lines += ["", "The shared flags:", "", "| Flag | Does |", "|---|---|"]
    lines += [_row(f"`{_usage(p)}`", p.help) for p in commands["build"].params if p.name in shared]
    return "\n".join(lines)
