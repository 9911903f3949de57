"""Turns the SOURCE of `stoker build SOURCE` into a tree that is kept between builds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tui.base.errors import UsageError
from tui.config.load import load_settings
from tui.config.settings import Settings
from tui.sources.kinds import Archive, Folder, Repository, parse_source


def settings_for(source: str, overrides: Mapping[str, Any], config: Path | None) -> Settings:
    """The settings of a build of `source`, which is fetched first unless it is kept already."""
    if overrides.get("source") is not None:
        raise UsageError("SOURCE and --source both name what to build.", "Give one of them.")
    wanted = parse_source(source)
    if isinstance(wanted, Folder):
        return load_settings({**overrides, "source": wanted.path}, config)
    # The settings say how to fetch, so they are loaded while there is no tree yet.
    settings = load_settings({**overrides, "source": "/"}, config, checkout_config=False)
    if isinstance(wanted, Repository):
        from tui.sources.clones import fetch_repository, with_login

        tree = fetch_repository(wanted, settings)
        if (tree.path / ".gitmodules").exists():
            settings = with_login(settings, wanted)
    elif isinstance(wanted, Archive):
        from tui.sources.archives import fetch_archive

        tree = fetch_archive(wanted, settings)
    else:
        from tui.sources.index import fetch_requirement

        tree = fetch_requirement(wanted, settings)
    return replace(settings, source=str(tree.path.resolve()), origin=tree.origin)
