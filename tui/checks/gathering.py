"""Gathers facts concurrently, and stops waiting for each after its timeout."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tui.checks.definition import CheckContext, HostFact, RuntimeFact
from tui.checks.inspector import START_ALLOWANCE_S, ask_probes, no_answer
from tui.runtimes.base import Runtime

Fact = HostFact | RuntimeFact


def _batches(facts: Iterable[RuntimeFact]) -> list[list[RuntimeFact]]:
    """Facts that only read files get their own batch, so they do not wait for the slower ones."""
    batches: dict[object, list[RuntimeFact]] = {}
    for each in facts:
        batches.setdefault(each if each.isolated else each.runs_programs, []).append(each)
    return list(batches.values())


def gather(
    facts: Sequence[Fact], context: CheckContext, runtime: Runtime | None
) -> Iterator[tuple[Fact, Any]]:
    """Yield each fact as it is ready, with its value or with the exception in its place."""
    answers: queue.SimpleQueue[tuple[Fact, Any]] = queue.SimpleQueue()
    deadlines: dict[Fact, float] = {}

    def start(batch: Sequence[Fact], work: Callable[[], list[Any]], allowed_s: float) -> None:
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

    def ask(fact: HostFact) -> list[Any]:
        return [fact.gather(context)]

    for batch in _batches(s for s in facts if isinstance(s, RuntimeFact)):
        allowed_s = max(each.timeout_s for each in batch) + 2 * START_ALLOWANCE_S
        start(batch, partial(ask_probes, batch, context, runtime), allowed_s)
    for host_fact in (s for s in facts if isinstance(s, HostFact)):
        start([host_fact], partial(ask, host_fact), host_fact.timeout_s)

    try:
        while deadlines:
            due = min(deadlines, key=deadlines.__getitem__)
            try:
                fact, result = answers.get(timeout=max(0, deadlines[due] - time.monotonic()))
            except queue.Empty:
                fact, result = due, no_answer(due.timeout_s)
            if deadlines.pop(fact, None) is not None:
                yield fact, result
    finally:
        for fact in deadlines:
            if isinstance(fact, HostFact) and fact.abandon:
                fact.abandon(context)
