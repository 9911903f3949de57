"""What the host does in a container, whichever engine runs it: run, copy, prepare and clean up."""

import contextlib
import os
import pwd
import shutil
import signal
import sys
import tarfile
import threading
import time
from typing import Any, Dict, List, Optional, Tuple

from .linux import system
from .linux.programs import Program

# A uid, a gid and other groups. None keeps the user that the engine's exec has.
User = Optional[Tuple[int, int, List[int]]]

LAUNCH_MARK = ".launched"


def _become(user: User) -> None:
    if user and os.getuid() == 0:
        system.become(system.User(user[0], user[1], tuple(user[2])))


def _enter(user: User, env: Dict[str, str], cwd: str) -> None:
    _become(user)
    os.environ.update(env)
    with contextlib.suppress(OSError):
        os.chdir(cwd)


def _end_on_disconnect(program: Program) -> None:
    """The host never closes its input, so the end of input means that the host has gone."""
    with contextlib.suppress(OSError):
        os.read(0, 1)
        program.kill(signal.SIGTERM)
        time.sleep(1)
        program.kill()


def run(
    argv: List[str],
    env: Dict[str, str],
    cwd: str,
    user: User,
    input_bytes: int,
    timeout_s: Optional[float],
) -> None:
    """Exit as the command does. The timeout is enforced here, since no engine can kill an exec."""
    given = sys.stdin.buffer.read(input_bytes)
    _enter(user, env, cwd)
    program = Program(argv, stdout=None, stderr=None)
    threading.Thread(target=_end_on_disconnect, args=(program,), daemon=True).start()
    done = program.finish(timeout_s, given)
    sys.stderr.buffer.write(os.fsencode(done.stderr))
    sys.exit(system.shell_status(done.exit_code))


def shell(env: Dict[str, str], cwd: str, path_first: str, user: User) -> None:
    if user and os.isatty(0):
        with contextlib.suppress(OSError):
            os.fchown(0, user[0], -1)
    _enter(user, env, cwd)
    os.environ["PATH"] = path_first + ":" + os.environ.get("PATH", "/usr/bin:/bin")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = shutil.which("bash") or "/bin/sh"
    os.execv(program, [program])


def keep_private(path: str, content: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(os.fsencode(content))


def unpack(folder: str, user: User, keep_newer: bool) -> None:
    """Extract the archive on standard input over whatever is there."""
    _become(user)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    trusted: Dict[str, Any] = {"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
            if member.isdir():
                member.mode |= 0o700
            if os.path.islink(member.name) or os.path.isfile(member.name):
                if keep_newer and os.lstat(member.name).st_mtime > member.mtime:
                    continue
                os.unlink(member.name)
            archive.extract(member, **trusted)


def send(path: str) -> None:
    """The size comes first: a client that loses its connection may still exit with 0."""
    with open(path, "rb") as file:
        sys.stdout.buffer.write(b"%020d" % os.fstat(file.fileno()).st_size)
        shutil.copyfileobj(file, sys.stdout.buffer)
    # Exit here, so that no result is printed after the file.
    sys.exit(0)


def discard(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)


def reclaim(work: str, folders: List[str], uid: int, gid: int) -> None:
    """Give the user the files that root has made in the user's folders since the launch."""
    since = os.stat(os.path.join(work, LAUNCH_MARK)).st_mtime
    pending = [folder for folder in folders if os.stat(folder).st_uid == uid]
    while pending:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(pending.pop())):
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    is_new = status.st_uid == 0 and status.st_ctime >= since
                    if is_new:
                        os.lchown(entry.path, uid, gid)
                    if entry.is_dir(follow_symlinks=False) and (is_new or status.st_uid == uid):
                        pending.append(entry.path)


def _add_account(name: str, uid: int, gid: int, home: str) -> None:
    try:
        pwd.getpwuid(uid)
    except KeyError:
        with contextlib.suppress(OSError), open("/etc/passwd", "ab") as accounts:
            accounts.write(os.fsencode(f"{name}:x:{uid}:{gid}::{home}:/bin/sh\n"))
    with contextlib.suppress(OSError), open("/etc/group", "a+b") as groups:
        groups.seek(0)
        if b":%d:" % gid not in groups.read():
            groups.write(os.fsencode(f"{name}:x:{gid}:\n"))
    # Many images keep their Python or conda in root's home.
    with contextlib.suppress(OSError):
        os.chmod("/root", os.stat("/root").st_mode | 0o011)


def prepare(
    source: str,
    work: str,
    cache: str,
    home: str,
    ids: Optional[Tuple[int, int]],
    name: str,
    may_configure: bool,
    make_source: bool,
    files: Dict[str, str],
) -> Optional[Tuple[int, int]]:
    """Make the run's folders. Returns the ids for its steps: `ids`, else the source's owner's.

    Returns None where the exec is not root, and so cannot change user.
    """
    os.umask(0o022)
    is_root = os.getuid() == 0
    if make_source:
        os.makedirs(source, exist_ok=True)
    status = os.stat(source)
    uid, gid = (ids or (status.st_uid, status.st_gid)) if is_root else (os.getuid(), os.getgid())
    for folder in [work, cache, home] + ([source] if make_source else []):
        # Python 3.6 would give the parents this mode too.
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if is_root and os.stat(folder).st_uid != uid:
            os.chown(folder, uid, gid)
    if may_configure and is_root and uid != 0:
        _add_account(name, uid, gid, home)
    _become((uid, gid, []))
    os.umask(0o077)
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(os.fsencode(content))
    # A retry keeps the first mark, to reclaim what an interrupted step left.
    open(os.path.join(work, LAUNCH_MARK), "ab").close()
    return (uid, gid) if is_root else None
