"""Reads a request on standard input, runs its probes at once, and prints one line of JSON."""

import json
import os
import signal
import sys
import threading
import time
import types
from typing import Any, Callable, Dict

PACKAGE = "tui.checks.probes."


def recode(value: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {recode(k, convert): recode(v, convert) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return [recode(item, convert) for item in value]
    return convert(value) if isinstance(value, str) else value


# Python 3.6 under the C locale takes paths as ASCII with escapes.
def native(text: str) -> str:
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def readable(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def main() -> None:
    request = json.loads(sys.stdin.buffer.read().decode())
    os.chdir("/")
    for name, source in request["modules"]:
        module = sys.modules[PACKAGE + name] = types.ModuleType(PACKAGE + name)
        exec(compile(source, name, "exec"), vars(module))
    place = sys.modules[PACKAGE + "place"].Place(**recode(request["place"], native))
    answers: Dict[int, Any] = {}

    def answer(index: int, function: str, arguments: Dict[str, Any]) -> None:
        module, name = function.split(".")
        try:
            probe = getattr(sys.modules[PACKAGE + module], name)
            answers[index] = {"facts": probe(place, **recode(arguments, native))}
        except Exception as error:
            answers[index] = {"error": f"{type(error).__name__}: {error}"}

    def give_up(number: int, frame: Any) -> None:
        place.end_children()
        os._exit(128 + number)

    signal.signal(signal.SIGTERM, give_up)
    threads = [
        threading.Thread(target=answer, args=(index, *call), daemon=True)
        for index, call in enumerate(request["calls"])
    ]
    deadline = time.monotonic() + request["timeout_s"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    place.end_children()
    result = [answers.get(index) for index in range(len(threads))]
    print("\n" + json.dumps(recode(result, readable)), flush=True)
    # A probe may be stuck in a driver or on a dead mount.
    os._exit(0)


if __name__ == "__main__":
    main()
