"""The table of the smoke test's own findings in docs/smoke.md."""

from tui.smoke.faults import CAUSES


def render() -> str:
    rows = [f"| `smoke-{cause}` | {a.title} | {a.explanation} |" for cause, a in CAUSES.items()]
    return "\n".join(["| Cause | Finding | Meaning |", "|---|---|---|", *rows])
