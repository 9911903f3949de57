"""The supervisor's side of the agent."""

import contextlib
import posixpath
import queue
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tui.base import secrets
from tui.base.errors import StokerError
from tui.base.text import strip_controls
from tui.inside.agent import wire
from tui.model.governor import Controls, GovernorStatus, Notice, StepResult
from tui.model.plan import Step
from tui.runtimes.base import Runtime
from tui.runtimes.execution import Channel
from tui.supervisor.agent.connection import AgentConnection
from tui.supervisor.agent.deployment import AgentDeployment
from tui.supervisor.agent.history import History

_CLOSE_WAIT_S = 20.0
# Once the user has asked to stop, a broken link is not worth a long wait.
_GRACE_WHEN_LEAVING_S = 5.0
_SAVE_EVERY_S = 60.0
_ENDED_STATES = ("gone", "exited", "stopped", "dead", "failed", "oomkilled", "evicted")


class AgentClient:
    """`on_governing` is called from the link's own thread, and `on_notice` from the caller's."""

    def __init__(
        self,
        runtime: Runtime,
        run_path: Path,
        *,
        on_governing: Callable[[GovernorStatus], None],
        on_notice: Callable[[Notice], None],
    ) -> None:
        self._runtime = runtime
        self._run_path = run_path
        self._on_governing = on_governing
        self._on_notice = on_notice
        self._history = History(runtime.plan.source)
        self._history_saved_at = time.monotonic()
        self._masker = secrets.masker()
        self._installation: AgentDeployment | None = None
        self._line = AgentConnection(
            self._connect, self._is_gone, runtime.grace_s, self._receive, self._end
        )
        # None marks the end of the line.
        self._frames: queue.SimpleQueue[wire.Frame | None] = queue.SimpleQueue()
        self._linked = threading.Event()
        self._ended = threading.Event()
        self._why_lost: str | None = None
        self._lock = threading.RLock()
        self._step_id = 0
        self._has_told_history = False
        self._stopped = False
        self.control(Controls())

    def start(self) -> None:
        """Clear away what an earlier attempt left, and start the agent."""
        self._history.load()
        installation = AgentDeployment(self._runtime, self._run_path)
        swept = installation.start()
        self._installation = installation
        self._line.open()
        if swept["processes"]:
            self._on_notice(Notice(f"Ended {swept['processes']} left-over process(es)."))
        if swept["targets"]:
            self._on_notice(Notice(f"Removed {swept['targets']} half-written file(s)."))
        self._linked.wait()
        if self._ended.is_set():
            raise self._lost()

    def control(self, controls: Controls) -> None:
        self._line.want({"type": "controls", "controls": msgspec.structs.asdict(controls)})

    def stop(self) -> None:
        """End the present step. Any later step ends before it starts."""
        with self._lock:
            self._stopped = True
            self._line.grace_s = min(self._line.grace_s, _GRACE_WHEN_LEAVING_S)
            self._line.want({"type": "stop", "id": self._step_id})

    def run_step(
        self, step: Step, env: Mapping[str, str], on_output: Callable[[bytes], None]
    ) -> StepResult:
        """Run to the end, with `env` added to the agent's own variables."""
        secrets.register(env, secrets.typed_secrets([step.argv], env.values()))
        self._masker = secrets.masker()
        with self._lock:
            if self._stopped:
                return StepResult(exit_code=143)
            self._step_id += 1
            self._line.withdraw("stop")
            self._line.want(self._order(step, env))
        try:
            return self._follow(step, on_output)
        except BaseException:
            self._line.want({"type": "stop", "id": self._step_id})
            raise
        finally:
            self._line.withdraw("step")
            self._history.save()

    def close(self) -> None:
        """End the agent and whatever it runs. Safe to repeat, and never raises."""
        installation = self._installation
        if installation is None:
            return
        self._line.grace_s = min(self._line.grace_s, _GRACE_WHEN_LEAVING_S)
        self._line.want({"type": "close"})
        is_clean = self._ends_as_told() and self._why_lost is None
        self._line.drop()
        self._installation = None
        if not is_clean:
            with contextlib.suppress(StokerError, OSError):
                installation.sweep()

    def _ends_as_told(self) -> bool:
        """An agent that has fallen silent is frozen, or its engine is, and is not waited for."""
        deadline = time.monotonic() + _CLOSE_WAIT_S
        while not self._ended.wait(0.1):
            if time.monotonic() > deadline or self._line.silent_s > _GRACE_WHEN_LEAVING_S:
                return False
        return True

    def _order(self, step: Step, env: Mapping[str, str]) -> wire.Message:
        placement = self._runtime.placement
        tell_history = step.governed and not self._has_told_history
        self._has_told_history |= tell_history
        return {
            "type": "step",
            "id": self._step_id,
            "argv": step.argv,
            "env": dict(env),
            "source": placement.source,
            "cwd": posixpath.normpath(posixpath.join(placement.source, step.cwd)),
            "venv_bin": placement.venv_bin,
            "as_root": step.as_root,
            "governed": step.governed,
            "repeatable": step.repeatable,
            "private_tmpdir": step.private_tmpdir,
            # Training ranks wait for each other, and have a deadline.
            "modest": step.stage != "smoke",
            "history": self._history.targets if tell_history else [],
            "last_work_s": self._history.work_s(self._clean(step.title)),
        }

    def _follow(self, step: Step, on_output: Callable[[bytes], None]) -> StepResult:
        while frame := self._frames.get():
            self._line.acknowledge(frame)
            if frame.kind == wire.OUTPUT:
                on_output(frame.payload)
                continue
            message = self._clean(frame.message())
            if message["type"] == "notice":
                self._on_notice(Notice(message["text"], message["needs_person"]))
            elif message["type"] == "learned":
                self._learn(message["targets"])
            elif message["step"] == self._step_id:
                result = msgspec.convert(message["result"], StepResult)
                if result.exit_code == 0 and message["work_s"]:
                    self._history.record_work(self._clean(step.title), message["work_s"])
                return result
        self._frames.put(None)
        raise self._lost()

    def _learn(self, targets: list[list[Any]]) -> None:
        self._history.learn(map(tuple, targets))
        if time.monotonic() - self._history_saved_at > _SAVE_EVERY_S:
            self._history_saved_at = time.monotonic()
            self._history.save()

    def _clean(self, value: Any) -> Any:
        """A job may be named after its command line, which can hold anything."""
        if isinstance(value, str):
            return self._masker.text(strip_controls(value)).replace("\n", " ")
        if isinstance(value, dict):
            return {key: self._clean(item) for key, item in value.items()}
        return [self._clean(item) for item in value] if isinstance(value, list) else value

    def _connect(self) -> Channel:
        if self._installation is None:
            raise OSError("the link is closed")
        return self._installation.connect()

    def _is_gone(self) -> str:
        state = self._runtime.state()
        has_ended = state.lower().startswith(_ENDED_STATES)
        return f"its container is {state}" if has_ended else ""

    def _receive(self, frame: wire.Frame) -> None:
        self._linked.set()
        if frame.number:
            self._frames.put(frame)
        else:
            self._on_governing(
                msgspec.convert(self._clean(frame.message()["view"]), GovernorStatus)
            )

    def _end(self, why: str | None) -> None:
        self._why_lost = why
        self._ended.set()
        self._linked.set()
        self._frames.put(None)

    def _lost(self) -> StokerError:
        last_words = ""
        with contextlib.suppress(StokerError, OSError):
            last_words = self._installation.last_words() if self._installation else ""
        return StokerError(
            f"Stoker lost its agent: {self._why_lost or 'it was told to end'}."
            + (f" It said: {self._clean(last_words)}" if last_words else ""),
            "`stoker retry` goes on from this stage, and keeps finished work.",
        )
