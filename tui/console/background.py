"""Slow calls, off the event loop. The threads are daemons, so a hung call cannot delay leaving."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from textual.widget import Widget

from tui.base.errors import StokerError
from tui.console.widgets.dialogs import notify_error

T = TypeVar("T")


def in_background(
    owner: Widget,
    work: Callable[[], T],
    done: Callable[[T], object],
    failed: Callable[[StokerError], object] | None = None,
) -> None:
    """`done` or `failed` is then called on the event loop, unless `owner` has gone."""
    refuse = failed or partial(notify_error, owner)

    def run() -> None:
        try:
            result = work()
        except StokerError as error:
            owner.call_later(refuse, error)
        except Exception as error:
            owner.call_later(refuse, StokerError(f"{type(error).__name__}: {error}"))
        else:
            owner.call_later(done, result)

    threading.Thread(target=run, daemon=True).start()
