"""Gives every git that a run starts the mirrors and, in a container, the user's own settings.

They travel in `GIT_CONFIG_PARAMETERS`, the variable behind `git -c`. Old releases of git read it,
submodules inherit it, and it leaves no credential in a file.
"""

import contextlib
import hashlib
import os
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from tui.base import host
from tui.config.mirrors import rewrites
from tui.config.settings import Mount, Settings
from tui.runtimes import layout
from tui.runtimes.environment import is_loopback

Entry = tuple[str, str]

_VARIABLE = "GIT_CONFIG_PARAMETERS"
_FILES = "sslcainfo|sslcapath|sslcert|sslkey|proxysslcainfo"
_CARRIED = re.compile(
    rf"url\..+\.insteadof|protocol\.file\.allow"
    rf"|http\.(?:.+\.)?(?:proxy|proxyauthmethod|sslverify|sslversion|version|{_FILES})"
)
_NAMES_A_FILE = re.compile(rf"http\.(?:.+\.)?(?:{_FILES})|GIT_SSL_(?:CAINFO|CAPATH|CERT|KEY)")
# A client's certificate may hold its private key.
_PRIVATE = re.compile(r".*(?:sslcert|sslkey|_CERT|_KEY)")
_SCP_LIKE = re.compile(r"(?:[^/@:]+@)?([^/:]+):(?!//)")


def path_without(source: str) -> str:
    """PATH without the folders from which the checkout could supply a program."""
    inside = os.path.realpath(source)
    return os.pathsep.join(
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and (inside in ("/", "/usr") or not Path(folder).resolve().is_relative_to(inside))
    )


def users_entries(source: str) -> list[Entry]:
    """The user's settings that decide how git reaches a host. The checkout's own are not read."""
    path = path_without(source)
    entries: dict[Entry, None] = {}
    # The second call adds what `includeIf "gitdir:..."` sets for this checkout.
    for arguments in (["config"], ["-C", source, "config", "--global", "--includes"]):
        listed = host.run(["git", *arguments, "--null", "--list"], env={"PATH": path}, cwd="/")
        for item in listed.stdout.split("\0"):
            key, has_value, value = item.partition("\n")
            if _CARRIED.fullmatch(key):
                entries[key, value if has_value else "true"] = None
    return list(entries)


def _target(key: str) -> str | None:
    """The prefix that an `insteadOf` entry leads to."""
    return key[len("url.") : -len(".insteadof")] if key.startswith("url.") else None


def _mirror_entries(mirrors: tuple[str, ...], users: Iterable[Entry]) -> list[Entry]:
    taken = {value for key, value in users if _target(key)}
    rules = rewrites(mirrors)
    entries: list[Entry] = []
    for prefix, target in rules.items():
        # If two rules have the same prefix, git takes the first, which is the user's. A longer
        # prefix wins, so the mirror gets one more rule for each character that can come next.
        longer = string.ascii_letters + string.digits + "_./" if prefix in taken else ""
        entries += [(f"url.{target}{end}.insteadof", prefix + end) for end in ("", *longer)]
    if any(map(folder_of, rules.values())):
        entries.append(("protocol.file.allow", "always"))
    return entries


def rewritten(url: str, entries: Iterable[Entry]) -> str:
    """The address that git contacts for `url`."""
    rules = [(v, target) for k, v in entries if (target := _target(k)) and url.startswith(v)]
    prefix, target = max(rules, key=lambda rule: len(rule[0]), default=("", ""))
    return target + url[len(prefix) :]


def folder_of(url: str) -> str | None:
    """The path in an address on this machine."""
    if url.startswith("file:///"):
        return unquote(url.removeprefix("file://"), errors="surrogateescape")
    return url if url.startswith("/") else None


def ssh_host(url: str) -> str | None:
    if url.startswith(("ssh://", "git+ssh://")):
        return urlsplit(url).hostname
    return found[1] if (found := _SCP_LIKE.match(url)) else None


def as_variables(entries: Iterable[Entry]) -> dict[str, str]:
    # In this form a key ends at its first `=`. Only an address can hold one, and may escape it.
    words = (f"{key.replace('=', '%3D')}={value}" for key, value in entries)
    text = " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
    return {_VARIABLE: text} if text else {}


def host_entries(settings: Settings) -> list[Entry]:
    """All that applies to a git on this machine, in the order that git reads it."""
    users = users_entries(settings.source)
    return [*users, *_mirror_entries(settings.git_mirrors, users)]


def host_variables(settings: Settings) -> dict[str, str]:
    """For a git on this machine, which reads the user's settings by itself."""
    if not settings.git_mirrors:
        return {}
    ours = as_variables(_mirror_entries(settings.git_mirrors, users_entries(settings.source)))
    return {_VARIABLE: f"{os.environ.get(_VARIABLE, '')} {ours[_VARIABLE]}".strip()}


@dataclass
class ContainerGit:
    """What a container needs so that its git behaves as the user's does."""

    entries: list[Entry] = field(default_factory=list)
    ssl_variables: dict[str, str] = field(default_factory=dict)
    # Certificates, by their path in the container.
    files: dict[str, bytes] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)

    def variables(self, *, with_files: bool = True) -> dict[str, str]:
        def wanted(items: Iterable[Entry]) -> list[Entry]:
            return [(k, v) for k, v in items if with_files or not _NAMES_A_FILE.fullmatch(k)]

        return dict(wanted(self.ssl_variables.items())) | as_variables(wanted(self.entries))

    def copy(self, name: str, path: str) -> str | None:
        """Where the container finds this file or folder. None for one that cannot be read."""
        original = Path(os.path.expanduser(path))
        # A private key is kept in memory only.
        parent = "/dev/shm" if _PRIVATE.fullmatch(name) else layout.home_folder()
        digest = hashlib.sha256(os.fsencode(original)).hexdigest()[:12]
        target = f"{parent}/stoker-git-{os.getuid()}-{digest}"
        copies = {}
        with contextlib.suppress(OSError):
            if path and original.is_dir():
                files = filter(Path.is_file, original.iterdir())
                copies = {f"{target}/{file.name}": file.read_bytes() for file in files}
            elif original.is_file():
                copies = {target: original.read_bytes()}
        self.files |= copies
        return target if copies else None

    def share(self, prefix: str, mounted: Iterable[Mount]) -> str:
        """Have a folder of repositories mounted. Returns `prefix` as the container spells it."""
        if not (path := folder_of(prefix)):
            return prefix
        folder = os.path.normpath(path if os.path.isdir(path) else os.path.dirname(path))
        if not os.path.isdir(folder) or folder == "/":
            return prefix
        seen = layout.through_mounts(folder, [*mounted, *self.mounts])
        if seen is None:
            hides_image = layout.source_target(folder) != folder
            seen = Mount(folder, f"/mirror{folder}" if hides_image else folder, readonly=True)
            self.mounts.append(seen)
        return "file://" + quote(os.fsencode(seen.target + path.removeprefix(folder)))


def _works_in_container(key: str, value: str, shares_loopback: bool) -> bool:
    target = _target(key)
    # A rule that only changes https to ssh is there for the user's keys, which stay on the host.
    if target and (name := ssh_host(target)) and re.match(f"https?://{re.escape(name)}", value):
        return False
    return shares_loopback or not is_loopback(target or (value if key.endswith(".proxy") else ""))


def container_entries(settings: Settings, *, shares_loopback: bool) -> list[Entry]:
    """All that applies to a git in a container. Paths are still this machine's."""
    mirrored = rewrites(settings.git_mirrors)
    users = [
        (key, value)
        for key, value in users_entries(settings.source)
        if _works_in_container(key, value, shares_loopback)
        and not (_target(key) and value in mirrored)
    ]
    return [*users, *_mirror_entries(settings.git_mirrors, ())]


def for_container(settings: Settings, *, shares_loopback: bool) -> ContainerGit:
    carried = ContainerGit()
    mounted = [layout.source_mount(settings.source), *settings.mounts]
    for key, value in container_entries(settings, shares_loopback=shares_loopback):
        if target := _target(key):
            carried.entries.append((f"url.{carried.share(target, mounted)}.insteadof", value))
        elif not _NAMES_A_FILE.fullmatch(key):
            # The masker recognises a proxy's login only in an address that has a scheme.
            bare_proxy = key.endswith(".proxy") and value and "://" not in value
            carried.entries.append((key, f"http://{value}" if bare_proxy else value))
        elif copy := carried.copy(key, value):
            carried.entries.append((key, copy))
    for name, value in os.environ.items():
        if name.startswith("GIT_SSL_"):
            given = carried.copy(name, value) if _NAMES_A_FILE.fullmatch(name) else value
            if given is not None:
                carried.ssl_variables[name] = given
    return carried
