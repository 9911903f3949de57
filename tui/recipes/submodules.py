"""The setup step that fetches a checkout's submodules."""

import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path

from tui.model.plan import Step


def fetch_step(unused: Sequence[str], *, owned: bool) -> Step:
    """`unused` are paths from the top of the checkout. `owned` is a tree that Stoker cloned."""
    arguments = shlex.join(["set", "--", *map(posixpath.normpath, unused)])
    body = Path(__file__).with_suffix(".sh").read_text(encoding="utf-8")
    return Step(
        stage="setup",
        title="Fetch missing submodules",
        argv=("sh", "-ec", f"{arguments}\nowned={str(owned).lower()}\n{body.rstrip()}"),
    )
