"""Failures that a user can act on. They are shown as one message, with no traceback."""


class StokerError(Exception):
    """The work cannot go on. `cause` says why, and `next_step` what to do about it."""

    exit_status = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause}\n{next_step}" if next_step else cause)
        self.cause = cause
        self.next_step = next_step


class UsageError(StokerError):
    """A flag, config file, recipe or rule is wrong."""

    exit_status = 2


class Stopped(BaseException):
    """The run was told to end. Like Ctrl-C it can break any wait, so no library may catch it."""
