"""Calls one function of this package for the host, and prints its result as a line of JSON.

The request is the first line of standard input. Unlike arguments, input does not show in a process
list or in an engine's audit log. The function may read the rest of the input itself.
"""

import importlib
import json
import os
import sys
from typing import Any, Callable, Dict, Optional


def recode(value: Any, convert: Callable[[str], str]) -> Any:
    """A copy of JSON-like data, with every string and key converted."""
    if isinstance(value, dict):
        return {recode(key, convert): recode(item, convert) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [recode(item, convert) for item in value]
    return convert(value) if isinstance(value, str) else value


# Text travels as UTF-8. In the C locale, Python 3.6 holds paths as ASCII with escaped bytes.
def _to_locale(text: str) -> str:
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def _from_locale(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """With any bytes that are not UTF-8 replaced."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def find_function(name: str) -> Any:
    """The function with a name such as `probes.tools.python`."""
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f".{module}", __package__), function)


def _read_request(path: Optional[str]) -> Dict[str, Any]:
    if path is None:
        return dict(json.loads(sys.stdin.buffer.readline()))
    with open(path, "rb") as file:
        os.unlink(path)
        return dict(json.load(file))


def main(request_path: Optional[str] = None) -> None:
    """With `request_path`, the request is in that file, which is deleted as it is read."""
    request = recode(_read_request(request_path), _to_locale)
    try:
        result = find_function(request["function"])(**request["arguments"])
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        sys.stderr.buffer.write(
            f"{where}{error.strerror or error}".encode("utf-8", "surrogateescape")
        )
        sys.exit(1)
    # It starts a new line, since a library may have printed something before it.
    print("\n" + json.dumps(recode(result, _from_locale)), flush=True)
    # A normal exit would wait for a thread that is stuck in a driver or on a dead mount.
    os._exit(0)
