"""Errands inside a container. Sent as source to its Python, which may be as old as 3.6.

Paths, arguments and variables arrive as bytes, since the container's locale may be ASCII. They
come on standard input, where neither a process list nor an engine's audit log can see them.
"""

import contextlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from typing import Any, Dict, List, Optional, Tuple

# A uid, a gid and other groups. None stays whoever the exec is.
User = Optional[Tuple[int, int, List[int]]]

LAUNCH_MARK = b".launched"


def become(user: User) -> None:
    if user and os.getuid() == 0:
        uid, gid, groups = user
        # A user namespace may forbid this, or map none of the groups.
        with contextlib.suppress(OSError):
            os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


def _end_with_link(group: int) -> None:
    """Input is never closed, so its end means that nobody is waiting any more."""
    with contextlib.suppress(OSError):
        os.read(0, 1)
        os.killpg(group, signal.SIGTERM)
        time.sleep(1)
        os.killpg(group, signal.SIGKILL)


def run(
    argv: List[bytes],
    env: Dict[bytes, bytes],
    cwd: bytes,
    user: User,
    input_bytes: int,
    timeout_s: Optional[float],
) -> int:
    """The deadline is kept in here, because no engine can kill an exec."""
    given = sys.stdin.buffer.read(input_bytes)
    become(user)
    os.environb.update(env)
    with contextlib.suppress(OSError):
        os.chdir(cwd)
    try:
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True)
    except OSError as error:
        reason = "command not found" if isinstance(error, FileNotFoundError) else error.strerror
        sys.stderr.buffer.write(argv[0] + b": " + str(reason).encode())
        return 127
    threading.Thread(target=_end_with_link, args=(child.pid,), daemon=True).start()
    try:
        child.communicate(given, timeout_s)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        sys.stderr.buffer.write(argv[0] + b" gave no answer in %g s" % (timeout_s or 0))
        return 124
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def shell(env: Dict[bytes, bytes], cwd: bytes, path_first: bytes, user: User) -> None:
    os.unlink(sys.argv[0])
    if user and os.isatty(0):
        with contextlib.suppress(OSError):
            os.fchown(0, user[0], -1)
    become(user)
    os.environb.update(env)
    os.environb[b"PATH"] = path_first + b":" + os.environb.get(b"PATH", b"/usr/bin:/bin")
    with contextlib.suppress(OSError):
        os.chdir(cwd)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = shutil.which("bash") or "/bin/sh"
    os.execv(program, [program])


def keep_private(path: bytes, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def unpack(folder: bytes, user: User, keep_newer: bool) -> None:
    """Extract the archive on standard input over whatever is there."""
    become(user)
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


def send(path: bytes) -> None:
    """The size comes first: a client that loses its connection may still exit with 0."""
    with open(path, "rb") as file:
        sys.stdout.buffer.write(b"%020d" % os.fstat(file.fileno()).st_size)
        shutil.copyfileobj(file, sys.stdout.buffer)


def discard(path: bytes) -> None:
    shutil.rmtree(path, ignore_errors=True)


def reclaim(work: bytes, folders: List[bytes], uid: int, gid: int) -> None:
    """Only what root has made since the launch, and only in folders that are the user's."""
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


def _add_account(name: bytes, uid: int, gid: int, home: bytes) -> None:
    try:
        pwd.getpwuid(uid)
    except KeyError:
        with contextlib.suppress(OSError), open("/etc/passwd", "ab") as accounts:
            accounts.write(b"%s:x:%d:%d::%s:/bin/sh\n" % (name, uid, gid, home))
    with contextlib.suppress(OSError), open("/etc/group", "a+b") as groups:
        groups.seek(0)
        if b":%d:" % gid not in groups.read():
            groups.write(b"%s:x:%d:\n" % (name, gid))
    # Many images keep their Python or conda in root's home.
    with contextlib.suppress(OSError):
        os.chmod("/root", os.stat("/root").st_mode | 0o011)


def prepare(
    source: bytes,
    work: bytes,
    cache: bytes,
    home: bytes,
    ids: Optional[Tuple[int, int]],
    name: bytes,
    may_configure: bool,
    make_source: bool,
    files: Dict[bytes, bytes],
) -> None:
    """Make the run's folders and print the ids of its steps: `ids`, else the source's owner."""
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
    become((uid, gid, []))
    os.umask(0o077)
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
    # A retry keeps the first mark, to reclaim what an interrupted step left.
    open(os.path.join(work, LAUNCH_MARK), "ab").close()
    print(json.dumps([uid, gid] if is_root else None))


def main(errand: str, arguments: Dict[str, Any]) -> None:
    try:
        sys.exit(globals()[errand](**arguments))
    except (OSError, tarfile.TarError) as error:
        path = os.fsencode(getattr(error, "filename", None) or "")
        reason = str(getattr(error, "strerror", None) or error).encode(errors="replace")
        sys.stderr.buffer.write(path + b": " + reason if path else reason)
        sys.exit(1)
