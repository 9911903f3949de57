"""Keeps one tree for each archive's content, and downloads an archive only when it is new."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace
from unearth import Link
from unearth.fetchers import PyPIClient

from tui.base.errors import UsageError
from tui.base.text import format_size
from tui.config.settings import Settings
from tui.runtimes.environment import pip_configuration
from tui.sources import store
from tui.sources.client import UnreachableError, network_errors, open_client
from tui.sources.kinds import ARCHIVE_SUFFIX, Archive, public_url
from tui.sources.progress import report, status_line
from tui.sources.store import Download, FetchedTree
from tui.sources.unpack import unpack

_CHUNK_BYTES = 1 << 20


def fetch_archive(archive: Archive, settings: Settings) -> FetchedTree:
    link = Link(archive.url)
    if link.is_file:
        kept = _keep_file(link, link.file_path)
        return FetchedTree(kept.path, f"{link.file_path}#sha256={kept.sha256}")
    # The query may choose the file. Only a digest of this text is stored.
    subject = f"{public_url(link.url)}?{link.parsed.query}"
    earlier = store.load_downloads(subject).get("")
    try:
        with open_client(pip_configuration(settings.env)) as client:
            kept = keep_link(link, client, earlier)
    except UnreachableError as error:
        if not earlier or link.hash_option:
            raise
        report(f"{error.cause} The tree of the last download is used.")
        kept = earlier
    store.save_download(subject, kept)
    return FetchedTree(kept.path, f"{public_url(link.url)}#sha256={kept.sha256}")


def keep_link(link: Link, client: PyPIClient, earlier: Download | None = None) -> Download:
    """`earlier` is the last download from the same address."""
    if link.is_file:
        return _keep_file(link, link.file_path)
    promised = _promised_hashes(link)
    if (sha256 := promised.get("sha256")) and len(sha256) == 64 and sha256.isalnum():
        if (path := _tree_path(link, sha256)).is_dir():
            return Download(folder=path.name, sha256=sha256)
        earlier = None
    headers = {"Accept-Encoding": "identity"}
    if earlier and earlier.etag:
        headers["If-None-Match"] = earlier.etag
    elif earlier and earlier.last_modified:
        headers["If-Modified-Since"] = earlier.last_modified
    with (
        network_errors(link.url),
        client.get_stream(link.url_without_fragment, headers=headers) as reply,
    ):
        if earlier and reply.status_code == 304:
            return earlier
        if reply.status_code != 200:
            raise (UnreachableError if reply.status_code >= 500 else UsageError)(
                f"Cannot fetch {public_url(link.url)}: {reply.status_code} {reply.reason_phrase}.",
                "Check the address, and the login if it needs one.",
            )
        report(f"Downloading {public_url(link.url)}")
        length = reply.headers.get("Content-Length", "")
        total = f" of {format_size(int(length))}" if length.isdecimal() else ""
        with store.draft() as scratch:
            with (scratch / "archive").open("wb") as file, status_line() as show:
                # Some servers call a .tar.gz a tar in gzip encoding. Its hash is of the raw bytes.
                for chunk in reply.iter_raw():
                    file.write(chunk)
                    show(f"{format_size(file.tell())}{total}")
            return replace(
                _keep_file(link, scratch / "archive"),
                etag=reply.headers.get("ETag", ""),
                last_modified=reply.headers.get("Last-Modified", ""),
            )


def _promised_hashes(link: Link) -> dict[str, str]:
    return {
        name: values[0].lower()
        for name, values in (link.hash_option or {}).items()
        if name in hashlib.algorithms_guaranteed and not name.startswith("shake")
    }


def _tree_path(link: Link, sha256: str) -> Path:
    return store.tree_path(ARCHIVE_SUFFIX.sub("", _name(link)), sha256)


def _name(link: Link) -> str:
    return link.file_path.name if link.is_file else link.filename


def _verified_sha256(name: str, file: Path, promised: Mapping[str, str]) -> str:
    hashes = {kind: hashlib.new(kind, usedforsecurity=False) for kind in ("sha256", *promised)}
    try:
        with file.open("rb") as content:
            while chunk := content.read(_CHUNK_BYTES):
                for each in hashes.values():
                    each.update(chunk)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    for kind, expected in promised.items():
        if (found := hashes[kind].hexdigest()) != expected:
            raise UsageError(
                f"{name} has the {kind} hash {found}, where {expected} was expected.",
                "Nothing of it was kept. Try again, and tell the server's owner if it repeats.",
            )
    return hashes["sha256"].hexdigest()


def _keep_file(link: Link, file: Path) -> Download:
    name = _name(link)
    sha256 = _verified_sha256(name, file, _promised_hashes(link))
    path = _tree_path(link, sha256)
    if not path.is_dir():
        report(f"Unpacking {name} into {path}")
        with store.draft() as scratch, status_line() as show:
            store.keep(unpack(file, name, scratch, show), path)
    return Download(folder=path.name, sha256=sha256)
