"""Runs many probes at once, each in a thread, so that one that hangs holds up no other."""

import os
import signal
import threading
import time
from typing import Any, Dict, List, Tuple

from ..calls import find_function, printable, recode
from .place import Place


def run_probes(
    place: Dict[str, Any], probes: List[Tuple[str, Dict[str, Any]]], deadline_s: float
) -> Any:
    """For each probe: its `facts`, its `error`, or None if it did not finish in time."""
    os.chdir("/")
    shared = Place(**place)
    answers: Dict[int, Any] = {}

    def answer(index: int, name: str, arguments: Dict[str, Any]) -> None:
        try:
            answers[index] = {"facts": find_function(f"probes.{name}")(shared, **arguments)}
        except Exception as error:
            answers[index] = {"error": f"{type(error).__name__}: {error}"}

    def give_up(number: int, frame: Any) -> None:
        shared.end_children()
        os._exit(128 + number)

    signal.signal(signal.SIGTERM, give_up)
    threads = [
        threading.Thread(target=answer, args=(index, *probe), daemon=True)
        for index, probe in enumerate(probes)
    ]
    deadline = time.monotonic() + deadline_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    shared.end_children()
    return recode([answers.get(index) for index in range(len(threads))], printable)
