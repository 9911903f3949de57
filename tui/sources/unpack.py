"""Unpacks a tar or zip archive, and refuses one that reaches outside its folder.

Symbolic links are made last, so no file is ever written through one. The same rules then hold for
zip archives, and on the releases of Python 3.10 whose `tarfile` has no extraction filters.
"""

import lzma
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from tui.base.errors import UsageError

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
_CONFLICTS = (FileExistsError, NotADirectoryError, IsADirectoryError, FileNotFoundError)


class _Writer:
    def __init__(self, name: str, root: Path, show: Callable[[str], None]) -> None:
        self._name, self._root, self._show = name, root, show
        self._links: list[tuple[str, str]] = []
        self._count = 0

    def refusal(self, member: str, problem: str) -> UsageError:
        return UsageError(
            f"{self._name} would unpack outside its folder: {member!r} {problem}.",
            "Nothing of it was kept. Get the source from a place that you trust.",
        )

    def _inside(self, member: str) -> Path:
        path = PurePosixPath(member)
        if path.is_absolute() or ".." in path.parts:
            raise self.refusal(member, "is an absolute path or holds `..`")
        return self._root / path

    def _new(self, member: str) -> Path:
        path = self._inside(member)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self._count += 1
        self._show(f"{self._count} files")
        return path

    def folder(self, member: str) -> None:
        self._inside(member).mkdir(parents=True, exist_ok=True)

    def file(self, member: str, content: IO[bytes], mode: int, modified: float | None) -> None:
        path = self._new(member)
        with content, path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
        # Generated files must stay newer than their inputs. A future time would make tools loop.
        if modified is not None and 0 <= modified < time.time():
            os.utime(path, (modified, modified))

    def hard_link(self, member: str, target: str) -> None:
        if (original := self._inside(target)) != self._inside(member):
            shutil.copy2(original, self._new(member))

    def symbolic_link(self, member: str, target: str) -> None:
        self._inside(member)
        self._links.append((member, target))

    def finish(self) -> Path:
        """Returns the top of the tree: the archive's only folder, where it has just one."""
        for member, target in self._links:
            path = self._inside(member)
            if os.path.realpath(path.parent) != str(path.parent) or path.is_dir():
                raise self.refusal(member, "is a link with other members behind it")
            self._new(member).symlink_to(target)
        entries = [entry for entry in self._root.iterdir() if entry.name != "__MACOSX"]
        if not entries:
            raise UsageError(f"{self._name} is an empty archive.")
        has_one_folder = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
        top = entries[0] if has_one_folder else self._root
        # The tree is renamed next, so a link must not depend on the name that it has now.
        moved = top.rename(self._root.with_name(os.urandom(8).hex()))
        for member, target in self._links:
            if (path := self._inside(member)).is_relative_to(top):
                leads_to = Path(os.path.realpath(moved / path.relative_to(top)))
                if not leads_to.is_relative_to(moved):
                    raise self.refusal(member, f"is a link to {target!r}")
        return moved


def _unpack_tar(archive: Path, writer: _Writer) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isdir():
                writer.folder(member.name)
            elif member.issym():
                writer.symbolic_link(member.name, member.linkname)
            elif member.islnk():
                writer.hard_link(member.name, member.linkname)
            elif member.isreg() and (content := tar.extractfile(member)):
                writer.file(member.name, content, member.mode, member.mtime)
            else:
                raise writer.refusal(member.name, "is a device or a pipe")
        # A compressed stream is checked against its checksum only when it is read to the end.
        while tar.fileobj and tar.fileobj.read(1 << 20):
            pass


def _unpack_zip(archive: Path, writer: _Writer) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            mode = member.external_attr >> 16
            if member.is_dir():
                writer.folder(member.filename)
            elif stat.S_ISLNK(mode):
                writer.symbolic_link(member.filename, os.fsdecode(zipped.read(member)))
            elif stat.S_IFMT(mode) in (0, stat.S_IFREG):
                modified = time.mktime((*member.date_time, 0, 0, -1))
                writer.file(member.filename, zipped.open(member), mode, modified)
            else:
                raise writer.refusal(member.filename, "is a device or a pipe")


def unpack(archive: Path, name: str, scratch: Path, show: Callable[[str], None]) -> Path:
    """Returns the top of the tree, which is in `scratch`. `name` is the archive's, for messages."""
    root = scratch.resolve() / "unpacked"
    root.mkdir()
    writer = _Writer(name, root, show)
    try:
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, writer)
        elif zipfile.is_zipfile(archive):
            _unpack_zip(archive, writer)
        else:
            raise UsageError(
                f"{name} is not a tar or zip archive that Stoker can read.",
                "Unpack it yourself, and give the folder as SOURCE.",
            )
        return writer.finish()
    except (*_DAMAGE, ValueError, OSError) as error:
        # An error with a number is this machine's, such as a full disk.
        if isinstance(error, OSError) and error.errno and not isinstance(error, _CONFLICTS):
            raise
        reason = error.strerror if isinstance(error, _CONFLICTS) else error
        raise UsageError(f"{name} is damaged: {reason}.", "Get the archive again.") from None
