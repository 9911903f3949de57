"""Failures that a user can act on. They are shown as one message, with no traceback."""

from tui.base.secrets import mask


class StokerError(Exception):
    """The work cannot go on. `cause` says why, and `next_step` what to do about it."""

    exit_status = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        # An error often quotes an address or a command, and a caller may print it as it is.
        self.cause, self.next_step = mask(cause), mask(next_step)
        super().__init__(f"{self.cause}\n{self.next_step}" if next_step else self.cause)


class UsageError(StokerError):
    """A flag, config file, recipe or rule is wrong."""

    exit_status = 2


class Stopped(BaseException):
    """The run was told to end. Like Ctrl-C it can break any wait, so no library may catch it."""
