"""Gathers facts concurrently, and gives each up after its timeout."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tui.checks.definition import Inspection, Probe, Subject
from tui.checks.inspector import START_ALLOWANCE_S, inspect, no_answer
from tui.runtimes.base import Runtime

Source = Probe | Inspection


def _batches(inspections: Iterable[Inspection]) -> list[list[Inspection]]:
    """Those that only read files answer apart from the slower ones that start programs."""
    batches: dict[object, list[Inspection]] = {}
    for each in inspections:
        batches.setdefault(each if each.isolated else each.runs_programs, []).append(each)
    return list(batches.values())


def gather(
    sources: Sequence[Source], subject: Subject, runtime: Runtime | None
) -> Iterator[tuple[Source, Any]]:
    """Yield each source as it answers, with its facts or with the exception in their place."""
    answers: queue.SimpleQueue[tuple[Source, Any]] = queue.SimpleQueue()
    deadlines: dict[Source, float] = {}

    def start(batch: Sequence[Source], work: Callable[[], list[Any]], allowed_s: float) -> None:
        def answer() -> None:
            try:
                results = work()
            except Exception as error:
                results = [error] * len(batch)
            for pair in zip(batch, results, strict=True):
                answers.put(pair)

        deadlines.update(dict.fromkeys(batch, time.monotonic() + allowed_s))
        # A daemon thread, so that one stuck in a driver does not keep the process alive.
        threading.Thread(target=answer, name="check", daemon=True).start()

    def ask(probe: Probe) -> list[Any]:
        return [probe.gather(subject)]

    for batch in _batches(s for s in sources if isinstance(s, Inspection)):
        allowed_s = max(each.timeout_s for each in batch) + 2 * START_ALLOWANCE_S
        start(batch, partial(inspect, batch, subject, runtime), allowed_s)
    for probe in (s for s in sources if isinstance(s, Probe)):
        start([probe], partial(ask, probe), probe.timeout_s)

    try:
        while deadlines:
            due = min(deadlines, key=deadlines.__getitem__)
            try:
                source, result = answers.get(timeout=max(0, deadlines[due] - time.monotonic()))
            except queue.Empty:
                source, result = due, no_answer(due.timeout_s)
            if deadlines.pop(source, None) is not None:
                yield source, result
    finally:
        for source in deadlines:
            if isinstance(source, Probe) and source.abandon:
                source.abandon(subject)
