"""The ladder's scripts in a run's runtime, and the steps that run them."""

import re
from collections import deque
from collections.abc import Callable, Mapping

from tui.inside.ladder.protocol import RECORD_PREFIX
from tui.model.governor import StepResult
from tui.model.plan import Step
from tui.smoke.context import StageContext

_KEPT_LINES = 2000
_RECORD = re.compile(rb"^%s.*\n" % re.escape(RECORD_PREFIX.encode()), re.MULTILINE)


class Scripts:
    """Steps run in `folder`, so that nothing of the checkout can be imported."""

    def __init__(self, context: StageContext) -> None:
        self._context = context
        self.folder = f"{context.runtime.placement.work}/smoke"
        made = context.runtime.run(["mkdir", "-p", self.folder])
        made.require("Cannot make a folder for the smoke test")

    def step(
        self,
        title: str,
        python: str,
        role: str,
        *arguments: str,
        env: Mapping[str, str] | None = None,
    ) -> Step:
        return Step(
            stage="smoke",
            title=title,
            argv=(python, self._context.runtime.start_script, f"ladder.{role}", *arguments),
            cwd=self.folder,
            env={"PYTHONDONTWRITEBYTECODE": "1", **(env or {})},
        )

    def run(self, step: Step, on_output: Callable[[bytes], None]) -> StepResult:
        """Records are for `on_output` alone, and are left out of the log."""

        def without_records(lines: bytes) -> bytes:
            on_output(lines)
            return _RECORD.sub(b"", lines)

        return self._context.run_step(step, without_records)

    def capture(self, step: Step) -> tuple[int, list[str]]:
        """Run any step. Returns its exit code and the last lines of its output."""
        lines: deque[str] = deque(maxlen=_KEPT_LINES)
        result = self.run(
            step, lambda chunk: lines.extend(chunk.decode(errors="replace").splitlines())
        )
        return result.exit_code, list(lines)

    def ask(self, title: str, python: str, *arguments: str) -> tuple[str | None, list[str]]:
        """Run a script that answers with a record. Returns the last one's JSON, and the output."""
        lines = self.capture(self.step(title, python, *arguments))[1]
        records = [line for line in lines if line.startswith(RECORD_PREFIX)]
        return (records[-1].removeprefix(RECORD_PREFIX) if records else None), lines
