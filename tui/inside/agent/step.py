"""One step: its attempts, their output, and whether a failed one is tried again."""

import contextlib
import os
import select
import shutil
import signal
import tempfile
import time
from typing import Dict, List, Optional

from ..governor import build_tools
from ..governor.budget import Budget
from ..governor.doubt import Doubt
from ..governor.governor import AgentControls, Governor
from ..governor.journal import OutputJournal
from ..governor.ledger import Ledger
from ..governor.records import Records
from ..governor.recovery import Loss, Recovery
from ..governor.set_aside import SetAside
from ..governor.sharing import Sharing, shared_width
from ..governor.tree import ProcessTree
from ..linux import kill, system
from ..linux.cpus import usable_cpus
from ..linux.procfs import NewProcessFinder
from . import launch, untold, wire
from .job_list import JobList
from .make_prelude import has_several_goals, make_prelude
from .setup import Setup
from .spool import Spool

STOPPED = 128 + signal.SIGTERM
# A filter that the command started may still be writing what it was given.
_LINGER_S = 0.25
_AWAIT_MEMORY_S = 60.0
# While a restart waits for a job to start, so that the job has done next to nothing by then.
_RESTART_TICK_S = 0.01
_CHUNK = 1 << 16
# Slow output is left to gather in its pipe, since each frame wakes three processes.
_GATHER_S = 0.06
# After a read of this size, output is read without delay for a while.
_BURST_BYTES = 4096
_BURST_S = 2.0


class StepRunner:
    def __init__(self, order: wire.Message, setup: Setup, records: Records, spool: Spool) -> None:
        self.due_at = 0.0
        self.is_over = False
        # Whether this attempt has had a job evicted, so that another is to follow.
        self.awaits_repeat = False
        # The pipe to watch, while there is one.
        self.output: Optional[int] = None
        self.read_at = 0.0
        self.sharing = Sharing()
        self._burst_until = 0.0
        self._order = order
        self._setup = setup
        self._spool = spool
        self._identity = None if order["as_root"] else setup.identity
        self._ledger = Ledger(records, order["last_work_s"])
        self._repeatable = order["repeatable"] or bool(build_tools.tool_of(order["argv"]))
        self._recovery = Recovery(self._repeatable)
        self._set_aside = SetAside(setup.set_aside, order["source"])
        self._doubt = Doubt(setup.journal)
        self._budget = Budget(setup.memory_margin)
        self._controls = AgentControls()
        self._governor: Optional[Governor] = None
        self._job_list: Optional[JobList] = None
        self._attempt = contextlib.ExitStack()
        self._root = 0
        self._exit_code: Optional[int] = None
        self._width: Optional[int] = None
        self._may_widen = False
        self._restarting = False
        self._stopping = False
        self._is_linked = True
        self._output_bytes = 0
        self._attempt_offset = 0
        self._awaited_bytes = 0
        self._await_until = 0.0

    def stop(self) -> None:
        self._stopping = True

    def abandon(self, is_linked: bool = True) -> None:
        """End at once, because the agent is ending."""
        self._is_linked = is_linked
        self.stop()
        self.tick(time.monotonic(), self._controls)

    def view(self) -> wire.Message:
        self._send_records()
        self._tell_of_files()
        self._tell_of_jobs()
        warning = self._budget.take_warning()
        if warning:
            self._notify(warning, needs_person=True)
        view = self._governor.view() if self._governor else {"limit": self._controls.limit}
        return dict(
            view,
            width=self._width,
            finished=self._ledger.finished,
            work_done=self._ledger.work_done,
            attempt_offset=self._attempt_offset,
            awaits_repeat=self.awaits_repeat,
        )

    @property
    def exits(self) -> Optional[int]:
        """A descriptor that becomes readable when a job's end calls for a tick."""
        arrivals = self._governor.arrivals if self._governor else None
        return arrivals.exits.fileno() if arrivals and arrivals.are_costly else None

    def tick(self, now: float, controls: AgentControls) -> None:
        self._warn_of_width(controls)
        self._controls = controls
        if self._governor is None:
            if self._stopping:
                self._finish(STOPPED)
            elif controls.mode == "run" and not self._awaits_memory(now):
                self._begin_attempt()
            else:
                self.due_at = now + 1
            return
        self._reap()
        governor = self._governor
        if self._exit_code is not None or self._stopping:
            self._end_attempt(governor)
            return
        self.due_at = now + governor.tick(now, controls)
        self.awaits_repeat = self._repeatable and bool(governor.losses.evicted)
        # The smoke test's own launcher watches its ranks.
        if governor.must_end and self._order["stage"] != "smoke":
            self._notify(governor.must_end)
            self._end_attempt(governor)
        elif self._may_widen and controls.jobs != 1 and controls.mode == "run":
            self.due_at = min(self.due_at, now + _RESTART_TICK_S)
            if governor.may_restart():
                self._notify(f"Restarting the build tool for {controls.limit} jobs at once.")
                self._restarting = True
                self._end_attempt(governor)

    def _awaits_memory(self, now: float) -> bool:
        if now >= self._await_until:
            return False
        return self._budget.read(now, 0, self._controls.memory_bytes).room < self._awaited_bytes

    def read_output(self) -> bool:
        """Returns whether there was any output."""
        if self.output is None:
            return False
        try:
            data = os.read(self.output, _CHUNK)
        except BlockingIOError:
            return False
        now = time.monotonic()
        if len(data) >= _BURST_BYTES:
            self._burst_until = now + _BURST_S
        self.read_at = now if now < self._burst_until else now + _GATHER_S
        if data:
            self._output_bytes += len(data)
            self._spool.add(wire.OUTPUT, data)
            if self._governor:
                self._governor.losses.complaints.scan(data)
                self._governor.activity.moved(now)
        else:
            self._close_output()
        return bool(data)

    def _close_output(self) -> None:
        if self.output is not None:
            os.close(self.output)
            self.output = None

    def _send(self, message: wire.Message) -> None:
        self._spool.add(wire.MESSAGE, wire.payload_of(dict(message, step=self._order["id"])))

    def _notify(self, text: str, needs_person: bool = False) -> None:
        self._send({"type": "notice", "text": text, "needs_person": needs_person})

    def _send_records(self) -> None:
        records = self._ledger.take_records()
        if records:
            self._send({"type": "learned", "targets": records})

    def _tell_of_jobs(self) -> None:
        if self._governor and self._job_list:
            news = self._job_list.news(self._governor.take_finished(), time.monotonic())
            if news:
                self._send(dict(news, type="jobs"))

    def _warn_of_width(self, controls: AgentControls) -> None:
        if controls.jobs != self._controls.jobs and self._width and controls.limit > self._width:
            then = (
                "It is restarted as soon as that is safe for the running job."
                if self._may_widen
                else "More can run only once it is started again, which Stoker leaves to you."
            )
            self._notify(
                f"The limit is now {controls.limit} jobs, but the build tool was started with "
                f"{self._width}. {then}"
            )

    def _tell_of_files(self) -> None:
        sentences = self._set_aside.take_sentences()
        for sentence in sentences:
            self._notify(sentence)
        if not self._is_linked:
            untold.add(sentences)

    def _environment(self, width: int) -> Dict[str, str]:
        env = dict(launch.own_environment(), **self._order["env"])
        env["PATH"] = os.pathsep.join((self._order["venv_bin"], env.get("PATH") or os.defpath))
        env.update(STOKER_JOBS=str(width), PWD=self._order["cwd"])
        env[kill.MARKER_VARIABLE] = self._setup.marker
        return env

    def _begin_attempt(self) -> None:
        order, controls = self._order, self._controls
        doubt = self._doubt.recall() if order["stage"] in ("configure", "build") else ""
        if doubt:
            self._finish(1, doubt=doubt)
            return
        width = build_tools.width_for(controls.jobs, usable_cpus())
        reading = self._budget.read(time.monotonic(), 0, controls.memory_bytes)
        width = shared_width(width, reading.room, reading.limit_ids[0], self.sharing.peers)
        width = self._recovery.narrow(width if order["governed"] else controls.limit)
        argv, env = order["argv"], self._environment(width)
        if order["governed"]:
            argv = self._widen(env, width)
        if order["private_tmpdir"]:
            self._give_private_tmpdir(env)
        self._attempt_offset, self._exit_code = self._output_bytes, None
        self._restarting = self.awaits_repeat = False
        with contextlib.suppress(OSError), system.acting_as(self._identity):
            os.unlink(order["job_list"])
        finder = NewProcessFinder()
        self._budget.reset_oom_kills()
        self._root, self.output = launch.launch(
            argv, env, order["cwd"], self._identity, order["low_priority"]
        )
        finder.calibrate(self._root)
        self._attempt.enter_context(system.acting_as(self._identity))
        journal = OutputJournal(self._setup.journal)
        tree = ProcessTree(self._root, order["source"], finder, journal, order["governed"])
        self._govern(tree, env.get("TMPDIR") or "/tmp")

    def _govern(self, tree: ProcessTree, tmpdir: str) -> None:
        folders = [self._order["cwd"], tmpdir]
        self._job_list = JobList(self._order["job_list"], tree, self._identity)
        self._governor = Governor(
            tree, self._budget, self._ledger, self._set_aside, self.sharing, self._controls.limit,
            folders, self._notify,
        )  # fmt: skip

    def _widen(self, env: Dict[str, str], width: int) -> List[str]:
        """Returns the command, and adds to `env`."""
        argv = self._order["argv"]
        widened = build_tools.widen(argv, env, width, self._order["cwd"])
        env.update(widened.env)
        self._width = widened.width
        # A restart would work through the first goals again, and one may be `clean`.
        in_order = has_several_goals(argv)
        is_serial = widened.is_chosen and widened.width == 1 and self._controls.jobs == 1
        self._may_widen = is_serial and self._repeatable and not in_order
        is_widened = widened.is_chosen and width > 1
        with system.acting_as(self._identity):
            self._attempt.enter_context(make_prelude(env, self._setup.folder, is_widened))
        if is_widened and in_order and not self._output_bytes:
            self._notify(
                "Make has several goals, so it runs one job at a time to keep their order. "
                "For a parallel build, give it one goal, or a -j of your own."
            )
        return widened.argv

    def _give_private_tmpdir(self, env: Dict[str, str]) -> None:
        """A program that is ended by a signal leaves its temporary files behind."""
        with contextlib.suppress(OSError), system.acting_as(self._identity):
            folder = os.path.join(self._order["cwd"], env.get("TMPDIR") or "/tmp")
            env["TMPDIR"] = tempfile.mkdtemp(prefix="stoker-", dir=folder)
            self._attempt.callback(self._remove, env["TMPDIR"])

    def _remove(self, folder: str) -> None:
        with system.acting_as(self._identity):
            shutil.rmtree(folder, ignore_errors=True)

    def _reap(self) -> None:
        codes = kill.reap_children()
        if self._root in codes:
            self._exit_code = system.shell_status(codes[self._root])

    def _pump(self, seconds: float) -> None:
        poll = select.poll()
        if self.output is not None:
            poll.register(self.output, select.POLLIN)
        poll.poll(seconds * 1000)
        self.read_output()

    def _leftovers(self) -> List[int]:
        self._reap()
        if not system.can_adopt_orphans():
            return kill.SurvivorFinder(self._setup.marker, None)()
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        return kill.own_descendants()

    def _end_attempt(self, governor: Governor) -> None:
        exit_code = STOPPED if self._exit_code is None else self._exit_code
        was_ended = self._exit_code is None
        governor.conclude(succeeded=exit_code == 0)
        linger_until = time.monotonic() + (0 if was_ended else _LINGER_S)
        while self.output is not None and time.monotonic() < linger_until:
            self._pump(0.02)
        kill.end_all(self._leftovers, self._pump)
        self._reap()
        while self.read_output():
            pass
        self._close_output()
        outcome = governor.clear_up(succeeded=exit_code == 0)
        if outcome.doubtful_file:
            self._doubt.remember(outcome.doubtful_file, outcome.failure)
        self._attempt.close()
        self._governor, self.due_at = None, 0
        self.sharing.rest(0)
        self._tell_of_files()
        if self._stopping:
            self._finish(exit_code)
        elif outcome.failure and self._order["stage"] != "smoke":
            self._finish(1 if was_ended else exit_code or 1, doubt=outcome.failure)
        elif outcome.losses:
            self._repeat_or_fail(outcome.losses, 1 if was_ended else exit_code)
        elif not self._restarting:
            self._finish(exit_code, harmful_hold=governor.harmful_hold() if exit_code else "")

    def _repeat_or_fail(self, losses: List[Loss], exit_code: int) -> None:
        verdict = self._recovery.judge(losses, self._ledger.finished)
        if verdict.repeat:
            self._awaited_bytes = verdict.needs
            self._await_until = time.monotonic() + (_AWAIT_MEMORY_S if verdict.needs else 0)
            waits = self._awaits_memory(time.monotonic())
            self._notify(verdict.text + (" It first waits for free memory." if waits else ""))
        else:
            self._finish(exit_code or 1, verdict.text)

    def _finish(
        self, exit_code: int, memory_failure: str = "", doubt: str = "", harmful_hold: str = ""
    ) -> None:
        self._send_records()
        result = dict(
            self._ledger.summary(),
            exit_code=exit_code,
            oom_kills=self._budget.oom_kills(),
            memory_failure=memory_failure,
            doubt=doubt,
            harmful_hold=harmful_hold,
            last_attempt_offset=self._attempt_offset,
        )
        self._send({"type": "result", "result": result, "work_s": self._ledger.work_s})
        self.is_over = True
