"""Tells a folder, an archive, a repository and a requirement apart."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from tui.base.errors import UsageError
from tui.base.secrets import mask

if TYPE_CHECKING:
    from packaging.requirements import Requirement

ARCHIVE_SUFFIX = re.compile(r"\.(?:tar(?:\.\w+)?|tgz|tbz2?|txz|zip)$", re.IGNORECASE)

_SCHEMES = ("https", "http", "ssh", "git", "file")
_SCP_LIKE = re.compile(r"(\w[\w.-]*@\w[\w.-]*:)(?!//)(.+)")
_NAMED_URL = re.compile(r"[\w.-]+\s*@\s*(?=[\w+]+://)")
_REF = re.compile(r"(?![-+/])(?!.*(?:\.\.|@\{))[^\s~^:?*[\\]+")
_FORMS = "Give a folder, an archive, a git URL@REF, or a requirement such as flash-attn==2.8.3."


@dataclass(frozen=True)
class Folder:
    path: str


@dataclass(frozen=True)
class Archive:
    """`url` starts with `file:` for an archive on this machine."""

    url: str


@dataclass(frozen=True)
class Repository:
    """`url` holds no credentials: they are in `login`. With no `ref`, the default branch."""

    url: str
    ref: str | None = None
    login: str = ""


def public_url(url: str) -> str:
    """Without the parts that may hold a credential: the login and the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def parse_source(text: str) -> "Folder | Archive | Repository | Requirement":
    if not text.strip() or not text.isprintable():
        raise UsageError("SOURCE is empty, or holds a control character.", _FORMS)
    path = os.path.expanduser(text)
    if os.path.isdir(path):
        return Folder(path)
    if text.endswith(".whl"):
        raise UsageError(
            "SOURCE is a wheel, which is built already.", "`stoker smoke --wheel FILE` tests one."
        )
    if os.path.isfile(path):
        return Archive(Path(os.path.abspath(path)).as_uri())
    if "://" in text:
        return _parse_url(_NAMED_URL.sub("", text.strip(), count=1))
    if found := _SCP_LIKE.fullmatch(text.removeprefix("git+")):
        return _repository(found[1], found[2])
    folder, _, ref = path.rpartition("@")
    if os.path.isdir(folder):
        return Repository(Path(os.path.abspath(folder)).as_uri(), _checked(ref))
    if "/" in text or ARCHIVE_SUFFIX.search(text):
        raise UsageError(f"There is no file or folder {mask(text)}.", _FORMS)
    return _parse_requirement(text)


def _parse_url(text: str) -> Archive | Repository:
    try:
        parts = urlsplit(text.removeprefix("git+"))
        is_valid = parts.port != 0 and (parts.hostname or parts.scheme == "file")
    except ValueError:
        is_valid = False
    # The address is not repeated, since a credential in a malformed one cannot be found and masked.
    if not is_valid or parts.scheme not in _SCHEMES or parts.netloc.startswith("-"):
        raise UsageError(
            "SOURCE is not a valid https, http, ssh, git or file address.",
            "In a password, write `/` as %2F, `#` as %23 and `?` as %3F.",
        )
    if "subdirectory=" in parts.fragment:
        raise UsageError(
            "Stoker cannot build a subdirectory of a source that it fetches.",
            "Clone or unpack it yourself, and give that subdirectory as SOURCE.",
        )
    is_download = parts.scheme in ("https", "http", "file") and not text.startswith("git+")
    if is_download and ARCHIVE_SUFFIX.search(unquote(parts.path)):
        return Archive(text)
    login, _, host = parts.netloc.rpartition("@")
    if parts.scheme == "ssh" and parts.username:
        login, host = "", f"{parts.username}@{host}"
    return _repository(f"{parts.scheme}://{host}", parts.path, login)


def _repository(start: str, path: str, login: str = "") -> Repository:
    before, at, ref = path.rpartition("@")
    if not at or (start == "file://" and os.path.isdir(unquote(path))):
        return Repository(start + path.rstrip("/"), None, login)
    return Repository(start + before.rstrip("/"), _checked(ref), login)


def _checked(ref: str) -> str:
    if not _REF.fullmatch(ref):
        raise UsageError(f"`{ref}` cannot be a tag, a branch or a commit.", "Write URL@REF.")
    return ref


def _parse_requirement(text: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise UsageError(f"`{mask(text)}` is no file, folder, address or requirement.", _FORMS)
    if requirement.extras or requirement.marker:
        raise UsageError(
            "Extras and markers do not change which source is built.",
            f"Give `{requirement.name}{requirement.specifier}`.",
        )
    return requirement
