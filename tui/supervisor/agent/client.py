"""Runs steps through the agent, and passes on its output, notices and status."""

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
from tui.model.governor import Controls, GovernorStatus, JobNews, MemoryClaim, Notice, StepResult
from tui.model.plan import Step
from tui.runtimes.base import Runtime
from tui.runtimes.execution import Channel
from tui.supervisor.agent.connection import AgentConnection
from tui.supervisor.agent.deployment import AgentDeployment
from tui.supervisor.agent.history import History
from tui.supervisor.agent.peers import PeerExchange
from tui.supervisor.agent.surroundings import SurroundingsWatcher

_CLOSE_WAIT_S = 20.0
# Once the user has asked to stop, a broken link is not worth a long wait.
_GRACE_WHEN_LEAVING_S = 5.0
_SAVE_EVERY_S = 60.0
_ENDED_STATES = ("gone", "exited", "stopped", "dead", "failed", "oomkilled", "evicted")


class AgentClient:
    """`on_governing` is called from the connection's thread, and the others from the caller's."""

    def __init__(
        self,
        runtime: Runtime,
        run_path: Path,
        *,
        on_governing: Callable[[GovernorStatus], None],
        on_notice: Callable[[Notice], None],
        on_jobs: Callable[[JobNews], None] = lambda news: None,
    ) -> None:
        self._runtime = runtime
        self._run_path = run_path
        self._on_governing = on_governing
        self._on_notice = on_notice
        self._on_jobs = on_jobs
        self._history = History(runtime.plan)
        self._history_saved_at = time.monotonic()
        self._deployment: AgentDeployment | None = None
        self._watcher: SurroundingsWatcher | None = None
        self._has_low_priority = runtime.settings.priority == "low"
        self._connection = AgentConnection(
            self._connect, self._is_gone, runtime.grace_s, self._receive, self._end
        )
        self._peers = PeerExchange(run_path.name, self._connection.set_desired)
        # None marks the end of the connection.
        self._frames: queue.SimpleQueue[wire.Frame | None] = queue.SimpleQueue()
        self._linked = threading.Event()
        self._ended = threading.Event()
        self._why_lost: str | None = None
        self._lock = threading.RLock()
        self._step_id = 0
        self._has_sent_history = False
        self._stopped = False
        self.control(Controls())

    def start(self) -> None:
        """Clear away what an earlier attempt left, and start the agent."""
        self._history.load()
        deployment = AgentDeployment(self._runtime, self._run_path)
        swept = deployment.start()
        self._deployment = deployment
        if not self._runtime.placement.remote:
            self._watcher = SurroundingsWatcher(
                deployment.cgroups, self._connection.set_desired, yields_cpus=self._has_low_priority
            )
            self._watcher.start()
        self._connection.open()
        self._tell(swept)
        self._linked.wait()
        if self._ended.is_set():
            raise self._lost_error()

    def _tell(self, sentences: list[str]) -> None:
        for sentence in self._clean(sentences):
            self._on_notice(Notice(sentence))

    def past_of(self, step: Step) -> tuple[dict[str, float], float]:
        """How long each target took in earlier builds, and the sum for the last run of the step."""
        if not step.governed:
            return {}, 0
        durations = {record[0]: record[2] for record in self._history.expected_targets}
        return durations, 0 if step.adopts else self._history.work_s(self._clean(step.title))

    def control(self, controls: Controls) -> None:
        self._connection.set_desired(
            {"type": "controls", "controls": msgspec.structs.asdict(controls)}
        )

    def stop(self) -> None:
        """End the present step. Any later step ends before it starts."""
        with self._lock:
            self._stopped = True
            self._connection.grace_s = min(self._connection.grace_s, _GRACE_WHEN_LEAVING_S)
            self._connection.set_desired({"type": "stop", "id": self._step_id})

    def run_step(
        self, step: Step, env: Mapping[str, str], on_output: Callable[[bytes], None]
    ) -> StepResult:
        """Run to the end, with `env` added to the agent's own variables."""
        secrets.register(env, secrets.typed_secrets([step.argv], env.values()))
        with self._lock:
            if self._stopped:
                return StepResult(exit_code=143)
            self._step_id += 1
            self._connection.withdraw("stop")
            self._peers.send_peers()
            self._connection.set_desired(self._step_message(step, env))
        try:
            return self._follow(step, on_output)
        except BaseException:
            self._connection.set_desired({"type": "stop", "id": self._step_id})
            raise
        finally:
            self._connection.withdraw("step")
            self._history.save()

    def close(self) -> None:
        """End the agent and whatever it runs. Safe to repeat, and never raises."""
        deployment = self._deployment
        if deployment is None:
            return
        if self._watcher:
            self._watcher.close()
        self._connection.grace_s = min(self._connection.grace_s, _GRACE_WHEN_LEAVING_S)
        self._connection.set_desired({"type": "close"})
        is_clean = self._wait_for_end() and self._why_lost is None
        self._connection.drop()
        self._deployment = None
        if not is_clean:
            with contextlib.suppress(StokerError, OSError):
                self._tell(deployment.sweep())

    def _wait_for_end(self) -> bool:
        """Wait for the agent to end. If it is silent, it or its engine is frozen, so give up."""
        deadline = time.monotonic() + _CLOSE_WAIT_S
        while not self._ended.wait(0.1):
            if time.monotonic() > deadline or self._connection.silent_s > _GRACE_WHEN_LEAVING_S:
                return False
        return True

    def _step_message(self, step: Step, env: Mapping[str, str]) -> wire.Message:
        placement = self._runtime.placement
        send_history = step.governed and not self._has_sent_history
        self._has_sent_history |= send_history
        return {
            "type": "step",
            "id": self._step_id,
            "stage": step.stage,
            "argv": step.argv,
            "env": dict(env),
            "source": placement.source,
            "cwd": posixpath.normpath(posixpath.join(placement.source, step.cwd)),
            "venv_bin": placement.venv_bin,
            "job_list": posixpath.join(placement.work, "jobs"),
            "adopts": step.adopts,
            "as_root": step.as_root,
            "governed": step.governed,
            "repeatable": step.repeatable,
            "private_tmpdir": step.private_tmpdir,
            # Training ranks keep their priority, since they have a deadline.
            "low_priority": self._has_low_priority and step.stage != "smoke",
            "history": self._history.expected_targets if send_history else [],
            "last_work_s": self._history.work_s(self._clean(step.title)),
        }

    def _follow(self, step: Step, on_output: Callable[[bytes], None]) -> StepResult:
        while frame := self._frames.get():
            self._connection.acknowledge(frame)
            if frame.kind == wire.OUTPUT:
                on_output(frame.payload)
                continue
            message = self._clean(frame.message())
            if message["type"] == "notice":
                self._on_notice(Notice(message["text"], message["needs_person"]))
            elif message["type"] == "learned":
                self._learn(message["targets"])
            elif message["type"] == "jobs":
                self._on_jobs(msgspec.convert(message, JobNews))
            elif message["step"] == self._step_id:
                result = msgspec.convert(message["result"], StepResult)
                if result.exit_code == 0 and message["work_s"]:
                    self._history.record_work(self._clean(step.title), message["work_s"])
                return result
        self._frames.put(None)
        raise self._lost_error()

    def _learn(self, targets: list[list[Any]]) -> None:
        self._history.learn(map(tuple, targets))
        if time.monotonic() - self._history_saved_at > _SAVE_EVERY_S:
            self._history_saved_at = time.monotonic()
            self._history.save()

    def _clean(self, value: Any) -> Any:
        """A job may be named after its command line, and its name is stored in the history."""
        mask = secrets.masker().text
        return secrets.map_strings(value, lambda s: mask(strip_controls(s)).replace("\n", " "))

    def _connect(self) -> Channel:
        if self._deployment is None:
            raise OSError("the link is closed")
        return self._deployment.connect()

    def _is_gone(self) -> str:
        state = self._runtime.state()
        has_ended = state.lower().startswith(_ENDED_STATES)
        return f"its container is {state}" if has_ended else ""

    def _receive(self, frame: wire.Frame) -> None:
        self._linked.set()
        if frame.number:
            self._frames.put(frame)
        elif (message := frame.message())["type"] == "governing":
            self._on_governing(msgspec.convert(self._clean(message["view"]), GovernorStatus))
        elif not self._runtime.placement.remote:
            self._peers.exchange(msgspec.convert(message["claim"], MemoryClaim))

    def _end(self, why: str | None) -> None:
        self._why_lost = why
        self._ended.set()
        self._linked.set()
        self._frames.put(None)

    def _lost_error(self) -> StokerError:
        crash_output = ""
        with contextlib.suppress(StokerError, OSError):
            crash_output = self._deployment.crash_output() if self._deployment else ""
        return StokerError(
            f"Stoker lost its agent: {self._why_lost or 'it was told to end'}."
            + (f" It said: {self._clean(crash_output)}" if crash_output else ""),
            "`stoker retry` continues from this stage, and keeps finished work.",
        )
