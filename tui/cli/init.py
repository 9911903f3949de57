"""`stoker init`."""

from pathlib import Path

from tui.base.errors import StokerError, UsageError
from tui.cli.options import with_settings_from_flags
from tui.cli.output import say
from tui.config.settings import Settings


@with_settings_from_flags
def init(settings: Settings) -> None:
    """Write a commented stoker.toml for the checkout, with the flags given set in it."""
    from tui.config.load import load_settings
    from tui.recipes.starter import starter_config

    target = Path(settings.source) / "stoker.toml"
    if target.exists() or target.is_symlink():
        raise UsageError(f"{target} exists, and is left as it is.", "Edit it, or move it away.")
    shadowed_config = str(target.with_name("config.toml"))
    if shadowed_config in load_settings({"source": settings.source}).config_files:
        raise UsageError(
            f"{shadowed_config} is already this checkout's config.", "Edit it instead."
        )
    content = starter_config(settings).encode(errors="replace")
    try:
        file = target.open("xb")
    except OSError as error:
        raise StokerError(f"Cannot write {target}: {error.strerror}.") from None
    try:
        with file:
            file.write(content)
    except OSError:
        target.unlink()
        raise
    say(f"Wrote {target}. `stoker build --dry-run` shows what it would run.")
