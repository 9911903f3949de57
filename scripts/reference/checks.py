"""The table of checks in docs/checks.md."""

from tui.checks.checklist import all_definitions
from tui.cuda.tables import load_tables
from tui.model.plan import Needs

PLACES = {"host": "host", "build": "build", "both": "host, build", "source": "checkout"}


def render() -> str:
    rows = {}
    for check in all_definitions(load_tables(), Needs()):
        kind = check.id.partition("-")[0]
        named = kind in ("tool", "module")
        name, title = (f"{kind}-NAME", f"Each {kind}") if named else (check.id, check.title)
        rows[name] = f"| {check.group} | `{name}` | {title} | {PLACES[check.where]} | {check.why} |"
    head = ["| Group | Id | Looks at | Where | Why it matters |", "|---|---|---|---|---|"]
    return "\n".join([*head, *rows.values()])
