"""A step's progress in words, for every view of a live run."""

from tui.base.text import format_duration, one_line
from tui.runs.state import Live

_NAMED_PROJECTS = 2


def _roughly(seconds: float) -> str:
    """No more exact than an estimate can be."""
    if seconds < 57.5:
        return f"{max(1, round(seconds / 5)) * 5}s"
    if seconds < 3450:
        return f"{round(seconds / 60)}m"
    return format_duration(round(seconds / 300) * 300)


def time_left(live: Live) -> str:
    """Such as `25m to 50m left`. Empty where it is not known."""
    if live.remaining_s is None:
        return ""
    ends = live.remaining_range_s or (live.remaining_s,)
    return " to ".join(dict.fromkeys(map(_roughly, ends))) + " left"


def jobs_done(live: Live) -> str:
    if live.jobs_total:
        return f"{live.jobs_done:,} of {live.jobs_total:,} done"
    done = live.jobs_done or live.governing.finished
    return f"{done:,} job{'' if done == 1 else 's'} done" if done else ""


def awaited_repeat(live: Live) -> str:
    text = "A job was ended to free memory. It runs again after the others."
    return text if live.governing.awaits_repeat else ""


def nested_projects(live: Live) -> str:
    """Such as `building protobuf, zlib and 3 more`."""
    names = [one_line(name).removeprefix("extern_") for name in live.nested[:_NAMED_PROJECTS]]
    more = len(live.nested) - len(names)
    return f"building {', '.join(names)}{f' and {more} more' if more else ''}" if names else ""
