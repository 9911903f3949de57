"""A verdict that a check must give on some facts."""

from dataclasses import dataclass

from tui.checks.definition import CheckContext
from tui.config.settings import Settings
from tui.cuda.tables import load_tables
from tui.model.plan import Needs, Plan


@dataclass
class Case:
    id: str
    status: str
    facts: tuple
    says: str
    settings: dict
    plan: dict
    needs: dict
    phase: str
    remote: bool

    def context(self):
        plan = {"recipe": "test", "source": "/src", "needs": Needs(**self.needs), **self.plan}
        settings = Settings(source="/src", **self.settings)
        return CheckContext(settings, Plan(**plan), load_tables(), self.phase, self.remote)


def case(
    check_id,
    status,
    *facts,
    says="",
    settings=None,
    plan=None,
    needs=None,
    phase="host",
    remote=False,
):
    """`says` is looked for in the detail and the fix. The dicts hold fields of those structs."""
    return Case(
        check_id, status, facts, says, settings or {}, plan or {}, needs or {}, phase, remote
    )
