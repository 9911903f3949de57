"""Where fetched trees are kept. A tree gets its name only once it is whole."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tui.base import locks, paths

_DRAFT = ".partial-"


@dataclass(frozen=True)
class FetchedTree:
    path: Path
    # What `Settings.origin` holds.
    origin: str


class Download(msgspec.Struct, frozen=True, kw_only=True):
    """What is remembered of an archive, so that it need not be downloaded again."""

    folder: str
    sha256: str
    etag: str = ""
    last_modified: str = ""
    # For a requirement, the indexes that were asked.
    indexes: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return home() / self.folder


def home() -> Path:
    return paths.cache_home() / "sources"


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def tree_path(name: str, key: str) -> Path:
    """The name has only characters that no build tool trips over."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:80] or "source"
    return home() / f"{readable}-{key[:12]}"


@contextlib.contextmanager
def draft() -> Iterator[Path]:
    """A folder to work in, which is removed afterwards, as are those of killed fetches."""
    for lock in home().glob(f"{_DRAFT}*/lock"):
        with contextlib.suppress(OSError):
            if lock.stat().st_size and not locks.is_held(lock):
                shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=paths.private_folder(home())))
    try:
        held = locks.acquire(folder / "lock")
        assert held is not None, "nobody else knows this folder"
        with open(held, "wb", buffering=0) as file:
            file.write(b"held\n")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            home().rmdir()


def keep(whole: Path, target: Path) -> None:
    """Of two fetches of one source that run together, the first to finish provides the tree."""
    try:
        whole.rename(target)
    except OSError:
        if not target.is_dir():
            raise


def _record(subject: str) -> Path:
    return home() / ".downloads" / f"{digest(subject)[:32]}.json"


def load_downloads(subject: str) -> dict[str, Download]:
    """The downloads of an address or a project whose trees still exist, by version."""
    try:
        known = msgspec.json.decode(_record(subject).read_bytes(), type=dict[str, Download])
    except (OSError, msgspec.DecodeError):
        return {}
    return {version: download for version, download in known.items() if download.path.is_dir()}


def save_download(subject: str, download: Download, version: str = "") -> None:
    known = load_downloads(subject) | {version: download}
    paths.private_folder(_record(subject).parent)
    paths.write_atomically(_record(subject), msgspec.json.encode(known))
