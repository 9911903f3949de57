"""The values of `--git-mirror`: `BASE` for GitHub, or `FROM=TO` for any other address."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from tui.base.secrets import mask

_HOST = re.compile(r"(?:(?:https?|git|ssh)://(?:git@)?|git@)?([\w.-]+\.[\w-]+)[:/]?")
_REMOTE = re.compile(r"(?:https?|ssh|git)://[^\s/]+(?:/\S*)?|[\w.-]+@[\w.-]+:(?!//)\S*")
# A token may end in `=`, which would otherwise be read as the sign between FROM and TO.
_LOGIN = re.compile(r"(?<=://)[^/:@=]*:(?!\d+=)[^/@]*(?=@)")


def parse_mirrors(value: object, base: Path) -> list[str]:
    """Each as `FROM=TO`, where TO is an address that git takes. Raises `ValueError`."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("expected BASE or FROM=TO")
    return [_parse_mirror(str(item).strip(), base) for item in items]


def _parse_mirror(text: str, base: Path) -> str:
    text = _LOGIN.sub(lambda login: login[0].replace("=", "%3D"), text)
    origin, equals, target = text.partition("=")
    if not equals or text.startswith(("/", ".", "~")):
        origin, target = "github.com", text
    if not target or not re.fullmatch(r"\S+", origin):
        raise ValueError(f"`{mask(text)}` is not BASE or FROM=TO")
    if not _HOST.fullmatch(origin) and ":" not in origin:
        origin = f"https://{origin}"
    if _REMOTE.fullmatch(target) or target.startswith("file:///"):
        return f"{origin}={target}"
    folder = os.path.normpath(base / os.path.expanduser(target))
    if not os.path.isdir(folder):
        raise ValueError(f"`{mask(target)}` is neither a folder nor an http, https or ssh address")
    return f"{origin}=file://{quote(os.fsencode(folder))}"


def rewrites(mirrors: tuple[str, ...]) -> dict[str, str]:
    """The prefix to put in the place of each prefix. Of two for one prefix, the later wins."""
    found: dict[str, str] = {}
    for mirror in mirrors:
        origin, equals, target = mirror.partition("=")
        if not equals:
            origin, target = "github.com", mirror
        as_folder = target if target.endswith(("/", ":")) else f"{target}/"
        if named := _HOST.fullmatch(origin):
            host = named[1]
            schemes = ("https://", "http://", "git://", "ssh://git@")
            spellings = [*(f"{scheme}{host}/" for scheme in schemes), f"git@{host}:"]
            found |= dict.fromkeys(spellings, as_folder)
        else:
            found[origin] = as_folder if origin.endswith(("/", ":")) else target.rstrip("/")
    return found
