"""What a container inherits from the user's account: proxies, the pip mirror and git's trust."""

import configparser
import ipaddress
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")

_PIP_ADDRESSES = ("index-url", "extra-index-url", "find-links", "proxy")
_PIP_PLAIN = ("trusted-host", "timeout", "default-timeout", "retries")
_DEEPEST_SUBMODULE = 8


def is_loopback(address: str) -> bool:
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def proxies(*, shares_loopback: bool) -> dict[str, str]:
    """In both letter cases, since apt and curl read only one and other tools the other."""
    found = {}
    for name in PROXY_VARIABLES:
        for spelling, other in ((name, name.upper()), (name.upper(), name)):
            value = os.environ.get(spelling) or os.environ.get(other)
            if value and (shares_loopback or name == "no_proxy" or not is_loopback(value)):
                found[spelling] = value
    return found


def _pip_files() -> list[Path]:
    """In pip's own order: a later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    users = [Path.home() / ".pip/pip.conf", own / "pip/pip.conf"]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    return [
        *(Path(folder, "pip/pip.conf") for folder in shared),
        Path("/etc/pip.conf"),
        *users,
        Path(active, "pip.conf"),
        *([Path(chosen)] if chosen else []),
    ]


def pip_configuration(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """The options that `pip install` would have, with `env` added to this process's variables."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            continue
        for name in filter(parser.has_section, sections):
            sections[name] |= {key.replace("_", "-"): value for key, value in parser.items(name)}
    variables = {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in {**os.environ, **(env or {})}.items()
        if name.startswith("PIP_") and value
    }
    return sections["global"] | sections["install"] | variables


def pip_variables(index: str | None, *, shares_loopback: bool) -> dict[str, str]:
    """The user's mirror. Folders and files of this machine are left out."""
    configured = pip_configuration()
    options = {key: " ".join(configured.get(key, "").split()) for key in _PIP_PLAIN}
    for key in _PIP_ADDRESSES:
        options[key] = " ".join(
            address
            for address in configured.get(key, "").split()
            if re.match("(https?|socks5h?)://", address)
            and (shares_loopback or not is_loopback(address))
        )
    if index:
        options["index-url"] = index
    return {
        f"PIP_{key.upper().replace('-', '_')}": value for key, value in options.items() if value
    }


def pip_certificates() -> bytes | None:
    """The certificates that the user's pip trusts. A company's mirror often needs them."""
    path = pip_configuration().get("cert")
    try:
        return Path(path).expanduser().read_bytes() if path else None
    except OSError:
        return None


def _repositories(tree: Path, depth: int = 0) -> list[Path]:
    try:
        listed = (tree / ".gitmodules").read_text(errors="replace")
    except OSError:
        listed = ""
    found = [tree]
    for path in re.findall(r'^\s*path\s*=\s*"?(.+?)"?\s*$', listed, re.MULTILINE):
        module = Path(os.path.normpath(tree / path))
        if depth < _DEEPEST_SUBMODULE and tree in module.parents and not module.is_symlink():
            found += _repositories(module, depth + 1)
    return found


def git_configuration(source: str, seen_as: str) -> bytes:
    """Older git reads `safe.directory` from files alone, and the oldest does not know `*`."""
    folders = [str(seen_as / path.relative_to(source)) for path in _repositories(Path(source))]
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    lines = [f'\tdirectory = "{folder.translate(escapes)}"\n' for folder in ("*", *folders)]
    return os.fsencode("[safe]\n" + "".join(lines))
