"""The agent's commands: `start MARKER SETUP` and `sweep MARKER SETUP`."""

import json
import sys

from . import keeper
from .setup import Setup


def main(command: str, marker: str, setup: str) -> None:
    try:
        {"start": keeper.start, "sweep": keeper.sweep}[command](Setup(marker, **json.loads(setup)))
    except OSError as error:
        sys.exit(str(error))
