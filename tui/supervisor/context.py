"""What the supervisor has for one live run: its log, events, runtime, agent and controls."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tui import runtimes
from tui.base.errors import StokerError, Stopped
from tui.base.secrets import masker
from tui.base.text import format_size
from tui.diagnosis.advice import advise
from tui.diagnosis.advice.situation import Situation
from tui.diagnosis.rules import UNKNOWN
from tui.model.finding import Finding
from tui.model.governor import Activity, Controls, GovernorStatus, Notice, StepResult
from tui.model.placement import LaunchProgress
from tui.model.plan import Step
from tui.runs import events
from tui.runs.control import Command
from tui.runs.folder import RunFolder
from tui.runs.recorder import Recorder
from tui.runs.request import Request
from tui.runtimes.base import Runtime
from tui.supervisor.agent.client import AgentClient
from tui.supervisor.log_writer import LogWriter
from tui.supervisor.node_context import NodeContext
from tui.supervisor.outlook import StepOutlook
from tui.supervisor.stop_deadline import CLEANUP_TIMEOUT_S, StopDeadline
from tui.telemetry.model import Snapshot

# The diagnosis rules match English messages, and Python must not buffer its output.
_STEP_DEFAULTS = {"LANGUAGE": "en", "PYTHONUNBUFFERED": "1"}


class RunContext:
    """Implements `StageContext`. Stages call it from one thread, and controls from any."""

    def __init__(self, run: RunFolder, request: Request) -> None:
        self.run, self.path = run, run.path
        self.settings, self.plan = request.settings, request.plan
        self.recorder = Recorder(run, masker())
        self.state = self.recorder.state
        self.log = LogWriter(run.log_path, masker())
        self.runtime = runtimes.create(self.settings, self.plan, run.id, self.state.placement)
        self.governing = GovernorStatus()
        # The latest readings of the machine that the run builds on. The sampler takes them.
        self.machine = Snapshot()
        self.launching: LaunchProgress | None = None
        self.step: Step | None = None
        self.outlook = StepOutlook({})
        # When the agent last said how the step is going, by the monotonic clock.
        self.heard_at = time.monotonic()
        self.wheel_in_runtime: str | None = None
        # Set to how the run will end, once it has been told to.
        self.ending: tuple[events.Ending, str] | None = None
        self.stop_deadline = StopDeadline()
        # Set whenever viewers should see something sooner than the next tick.
        self.changed = threading.Event()
        self.on_alert: Callable[[str], None] = lambda text: None
        self._agent: AgentClient | None = None
        # The run's own, and one for each node of a test on several.
        self._agents: dict[AgentClient, Runtime] = {}
        self._is_draining = False
        self._controls_changed = threading.Condition()
        self._findings_lock = threading.RLock()

    @property
    def kept_wheel(self) -> Path | None:
        return Path(self.state.wheel.path) if self.state.wheel else None

    def start_agent(self) -> None:
        self._agent = AgentClient(
            self.runtime,
            self.path,
            on_governing=self._on_governor_status,
            on_notice=self._on_notice,
            on_jobs=lambda news: self.outlook.take(news),
        )
        self._control(self._agent, self.runtime)
        self._agent.start()

    def close_agent(self) -> None:
        if self._agent:
            self._agent.close()

    def forget_agent(self) -> None:
        """Before the run is launched somewhere else."""
        self.close_agent()
        with self._controls_changed:
            self._agent, self._agents, self.governing = None, {}, GovernorStatus()

    @contextlib.contextmanager
    def on_node(self, runtime: Runtime, number: int) -> Iterator[NodeContext]:
        node = NodeContext(self, runtime, number, _STEP_DEFAULTS)
        self._control(node.agent, runtime)
        try:
            node.agent.start()
            yield node
        finally:
            with self._controls_changed:
                self._agents.pop(node.agent, None)
            node.agent.close()

    def _control(self, agent: AgentClient, runtime: Runtime) -> None:
        """From now on, the agent obeys the run's controls."""
        with self._controls_changed:
            self._agents[agent] = runtime
            self._send_controls()

    def _send_controls(self) -> None:
        controls = self.state.controls
        if self._is_draining and controls.mode == "run":
            controls = replace(controls, mode="drain")
        for agent, runtime in self._agents.items():
            agent.control(runtime.confine(controls))

    def set_draining(self, is_draining: bool) -> None:
        """Stoker's own drain before a time limit. It is not recorded as the user's."""
        with self._controls_changed:
            if is_draining != self._is_draining:
                self._is_draining = is_draining
                self._send_controls()

    def step_environment(self) -> dict[str, str]:
        return {
            **_STEP_DEFAULTS,
            **self.runtime.environment(),
            **self.settings.env,
            **self.runtime.placement.variables(),
            **({"STOKER_WHEEL": self.wheel_in_runtime} if self.wheel_in_runtime else {}),
        }

    def run_step(self, step: Step, on_output: Callable[[bytes], bytes] | None = None) -> StepResult:
        assert self._agent, "the launch stage starts the agent"
        self.wait(0)
        self.log_line(step.title)
        self.log.begin_step(on_output)
        self.recorder.record(events.StepStarted(title=step.title))
        self.outlook, self.heard_at = StepOutlook(*self._agent.past_of(step)), time.monotonic()
        self.governing = replace(
            self.governing, attempt_offset=0, awaits_repeat=False, activity=Activity()
        )
        self.step = step
        # The user's variables override the recipe's.
        env = {**self.step_environment(), **step.env, **self.settings.env}
        try:
            with self.stop_deadline.within(CLEANUP_TIMEOUT_S):
                result = self._agent.run_step(step, env, self.log.output)
        finally:
            self.log.end_step()
            with self._findings_lock:
                self.step = None
            if step.as_root:
                with self.stop_deadline.within(CLEANUP_TIMEOUT_S):
                    self.runtime.reclaim()
        self.recorder.record(
            events.StepFinished(
                exit_code=result.exit_code,
                peak_bytes=result.peak_bytes,
                slowest=result.slowest,
                largest=result.largest,
            )
        )
        self.raise_if_stopped()
        return result

    def log_line(self, text: str) -> None:
        self.log.note(text)

    def announce(self, text: str, *, needs_person: bool = False, topic: str = "") -> None:
        """Log the text, and record it as a note for the console and reports."""
        self.log_line(text)
        self.recorder.record(events.Noted(text=text, needs_person=needs_person, topic=topic))
        if needs_person:
            self.on_alert(text)

    def set_findings(self, findings: Sequence[Finding]) -> None:
        with self._findings_lock:
            if tuple(findings) != self.state.findings:
                self.recorder.record(events.Found(findings=tuple(findings)))

    def show_live_findings(self, *, with_counts: bool) -> None:
        """Without `with_counts`, only a new cause is recorded, since counts change very often."""
        with self._findings_lock:
            if self.step is None:
                return
            findings = self.log.findings()
            if self.governing.awaits_repeat:
                # These are how a build tool reports the job that Stoker has ended.
                findings = [found for found in findings if found.cause not in ("oom", UNKNOWN)]
            if with_counts or _causes(findings) != _causes(self.state.findings):
                run = Situation(self.settings, self.plan)
                # Remedies are offered once the run has failed, and the machine has been looked at.
                self.set_findings([replace(advise(f, run), remedies=()) for f in findings])

    def wait(self, seconds: float) -> None:
        """Sleep, and for as long after that as the run is paused."""
        until = time.monotonic() + seconds
        with self._controls_changed:
            while not self.ending:
                left_s = until - time.monotonic()
                if left_s <= 0 and self.state.controls.mode == "run":
                    return
                self._controls_changed.wait(left_s if left_s > 0 else None)
        raise Stopped

    def raise_if_stopped(self) -> None:
        if self.ending:
            raise Stopped

    def end(self, ending: events.Ending, summary: str) -> None:
        """Have the run end as soon as it can. The first reason given is the one that counts."""
        with self._controls_changed:
            if self.ending:
                return
            self.ending = (ending, summary)
            self._controls_changed.notify_all()
            agents = list(self._agents)
        self.stop_deadline.arm()
        for agent in agents:
            agent.stop()

    def handle(self, command: Command) -> str:
        if command.verb == "stop":
            goes_on = " The adopted build goes on by itself." if self.plan.adopts else ""
            self.end("stopped", f"Stopped on request.{goes_on}")
            return "Stopping."
        with self._controls_changed:
            if self.ending or not self.state.is_live:
                raise StokerError(f"Run {self.run.id} is ending.")
            controls, answer = self._apply_command(command)
            if controls != self.state.controls:
                self.log_line(answer)
                self.recorder.record(events.Controlled(controls=controls))
                self._send_controls()
                self._controls_changed.notify_all()
        return answer

    def _apply_command(self, command: Command) -> tuple[Controls, str]:
        controls, value = self.state.controls, command.value
        smallest = 0 if command.verb == "governor" else 1
        if value is not None and value < smallest:
            raise StokerError(f"{command.verb} cannot be {value}.")
        match command.verb:
            case "pause" if len(self._agents) > 1:
                return replace(controls, mode="pause"), "Paused, on every node."
            case "pause":
                kept = format_size(self.governing.memory_bytes if self.step else 0)
                answer = f"Paused. The build keeps {kept} of RAM; `stoker drain` gives it back."
                return replace(controls, mode="pause"), answer
            case "drain":
                answer = "Draining: running jobs finish, and none starts until `stoker resume`."
                return replace(controls, mode="drain"), answer
            case "jobs":
                answer = f"The job limit is {value or 'auto'}."
                if value and (width := self.governing.width) and value > width:
                    answer += (
                        f" The build tool was started with {width}; the log says what follows."
                    )
                return replace(controls, jobs=value), answer
            case "memory":
                answer = f"The memory budget is {format_size(value) if value else 'auto'}."
                return replace(controls, memory_bytes=value), answer
            case "governor":
                answer = f"The governor is {'on' if value else 'off'}."
                return replace(controls, governor=bool(value)), answer
        return replace(controls, mode="run"), "Resumed."

    def _on_governor_status(self, governing: GovernorStatus) -> None:
        if governing.attempt_offset > self.governing.attempt_offset:
            self.log.begin_attempt()
            if self.plan.loses_work:
                self.announce(self.plan.loses_work)
        self.governing, self.heard_at = governing, time.monotonic()
        self.changed.set()

    def _on_notice(self, notice: Notice) -> None:
        self.announce(notice.text, needs_person=notice.needs_person)


def _causes(findings: Sequence[Finding]) -> list[str]:
    return [finding.cause for finding in findings]
