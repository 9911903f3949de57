"""Keeps viewers, operators and the timeline up to date while stages do the work."""

import contextlib
import threading
import time

from tui.recipes.plan import Step
from tui.reports import public
from tui.runs import catalog, estimate, events
from tui.runs.bench import Bench
from tui.runs.governing import Governing
from tui.runs.state import Live

_TICK_S = 0.5
_SHORTEST_TICK_S = 0.1
_PUBLISH_S = 2
_CHECKPOINT_S = 10
_CONTAINER_S = 5
# A short build gets a fine timeline, and a day-long one stays small.
_SAMPLE_S = (1, 15)
_SAMPLES_WANTED = 200
_EARLIER_RUNS_TRIED = 20


class Ticker:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._closed = threading.Event()
        self._due: dict[str, float] = {}
        self._container_state = ""
        self._last_curves: dict[str, estimate.Curve] | None = None
        self._step: Step | None = None
        self._worked_s = self._lead_in_s = 0.0
        self._last_tick = time.monotonic()
        self._thread = threading.Thread(target=self._tick_until_closed, daemon=True)

    def start(self) -> None:
        self._thread.start()
        threading.Thread(target=self._watch_container, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._bench.changed.set()
        self._thread.join()
        public.withdraw(self._bench.run.id)

    def _tick_until_closed(self) -> None:
        while not self._closed.wait(_SHORTEST_TICK_S):
            self._bench.changed.clear()
            self._tick()
            self._bench.changed.wait(_TICK_S)

    def _watch_container(self) -> None:
        """In its own thread, since an engine can hang."""
        while not self._closed.wait(_CONTAINER_S if self._container_state else _TICK_S):
            if self._bench.state.placement:
                self._container_state = self._bench.runtime.state()

    def _is_due(self, chore: str, period_s: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(chore, 0):
            return False
        self._due[chore] = now + period_s
        return True

    def _tick(self) -> None:
        bench = self._bench
        live = self._live()
        bench.recorder.show(live)
        checkpoint_due = self._is_due("checkpoint", _CHECKPOINT_S)
        bench.show_live_findings(with_counts=checkpoint_due)
        sample_s = min(max(live.elapsed_s / _SAMPLES_WANTED, _SAMPLE_S[0]), _SAMPLE_S[1])
        if bench.step and self._is_due("sample", sample_s):
            bench.recorder.record(_sample(live))
        if checkpoint_due:
            bench.recorder.checkpoint()
        if self._is_due("publish", _PUBLISH_S):
            public.publish(bench.state)
        if bench.run.is_deleted():
            # Nobody could see or stop the run, and it would keep every other from its tree.
            bench.end("failed", f"{bench.run.lock_path} was deleted under the run.")
        if error := bench.log.error or bench.recorder.error:
            bench.end(
                "failed",
                f"Cannot write to {bench.path}: {error.strerror}.\nMake room, then `stoker retry`.",
            )

    def _live(self) -> Live:
        bench, now = self._bench, time.monotonic()
        step, governing = bench.step, bench.governing
        if step is not self._step:
            self._step, self._worked_s, self._lead_in_s = step, 0.0, 0.0
        elif bench.state.controls.mode == "run" and not governing.paused_for:
            self._worked_s += now - self._last_tick
        self._last_tick = now
        live = Live(launching=bench.launching, container_state=self._container_state)
        if step is None:
            limit = bench.state.controls.jobs or governing.limit
            live.governing = Governing(limit=limit, limit_bytes=governing.limit_bytes)
            return live
        live.governing = governing
        live.progress = governing.work_done if bench.log.progress is None else bench.log.progress
        if live.progress is None:
            self._lead_in_s = self._worked_s
        last = self._curves().get(step.title)
        live.remaining_s = estimate.remaining_s(
            live.progress, self._worked_s, last, self._lead_in_s
        )
        return live

    def _curves(self) -> dict[str, estimate.Curve]:
        """From the latest finished build of this tree with this recipe."""
        if self._last_curves is None:
            self._last_curves = {}
            plan = self._bench.plan
            titles = {step.title for step in plan.steps if step.governed}
            for run in catalog.runs_of(plan.source)[:_EARLIER_RUNS_TRIED]:
                # A run made under sudo cannot be read, and must not end this thread.
                with contextlib.suppress(OSError):
                    curves = {} if run == self._bench.run else estimate.curves_of(run.events())
                    if titles & curves.keys():
                        self._last_curves = curves
                        break
        return self._last_curves


def _sample(live: Live) -> events.Sampled:
    governing = live.governing
    return events.Sampled(
        memory_bytes=governing.memory_bytes,
        budget_bytes=governing.budget_bytes,
        running=governing.running,
        held=governing.held,
        limit=governing.limit,
        progress=live.progress and round(live.progress, 4),
    )
