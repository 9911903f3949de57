"""Starts a step's command."""

import os
import resource
import signal
from typing import Dict, NoReturn, Sequence, Tuple

from ..linux import procfs, system

_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)


def raise_own_file_limit() -> None:
    """The agent keeps a descriptor for every process. Steps get the old limit back."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES[1], _OPEN_FILES[1]))


def own_environment() -> Dict[str, str]:
    """As it was given, before Python changed its locale."""
    pairs = (entry.partition("=") for entry in procfs.environment(os.getpid()))
    return {name: value for name, _, value in pairs if name} or dict(os.environ)


def _fail(subject: str, cause: object, exit_code: int) -> NoReturn:
    os.write(2, os.fsencode(f"stoker: {subject}: {cause}\n"))
    os._exit(exit_code)


def _execute(argv: Sequence[str], env: Dict[str, str], cwd: str) -> NoReturn:
    try:
        os.chdir(cwd)
    except OSError as error:
        _fail(f"cannot enter {cwd}", error.strerror, 1)
    try:
        os.execvpe(argv[0], list(argv), env)
    except FileNotFoundError:
        _fail(argv[0], "command not found", 127)
    except OSError as error:
        _fail(argv[0], error.strerror, 126)


def launch(
    argv: Sequence[str],
    env: Dict[str, str],
    cwd: str,
    identity: system.Identity,
    low_priority: bool,
) -> Tuple[int, int]:
    """Returns the process and the pipe of its merged output, once it has called exec."""
    output, written_end = os.pipe()
    execed, closed_by_exec = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.dup2(written_end, 1)
            os.dup2(written_end, 2)
            os.setsid()
            signal.set_wakeup_fd(-1)
            for name in ("PIPE", "XFSZ", "TERM", "INT", "HUP", "QUIT", "CHLD"):
                signal.signal(getattr(signal, "SIG" + name), signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_NOFILE, _OPEN_FILES)
            system.volunteer_for_oom_kill()
            if low_priority:
                system.lower_priority()
            system.become(identity)
            _execute(argv, env, cwd)
        except BaseException as error:
            _fail(f"cannot start {argv[0]}", error, 126)
        finally:
            os._exit(126)
    os.close(written_end)
    os.close(closed_by_exec)
    os.read(execed, 1)
    os.close(execed)
    os.set_blocking(output, False)
    return pid, output
