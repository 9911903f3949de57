"""The example config.toml, from the table of settings."""

import json

from tui.config.load import FORMAT, MARKER
from tui.config.settings import table

HEADER = f"""\
# Every setting, with its default or an example. None is required.
# This file is generated from tui/config/settings.py.
#
# Copy it to ~/.config/stoker/config.toml for all your builds, or to stoker.toml in a checkout
# (`stoker init` writes one). Flags override the checkout's file, which overrides your own.
# Relative paths start at the file's folder.

## The format of this file. It also tells Stoker's config.toml from another tool's.
{MARKER} = {FORMAT}"""


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml(k)} = {toml(v)}" for k, v in value.items()) + " }"
    return f"'{value}'" if isinstance(value, str) and '"' in value else json.dumps(value)


def render() -> str:
    blocks, current_section = [HEADER], ""
    for name, setting in table().items():
        section, _, key = name.rpartition(".")
        example = setting.key.example
        if not section and isinstance(example, dict):
            entries = [f"# {k} = {toml(v)}" for k, v in example.items()]
            blocks.append("\n".join([f"## {setting.help}", f"[{key}]", *entries]))
            continue
        heading = f"[{section}]\n" if section != current_section else ""
        current_section = section
        blocks.append(f"{heading}## {setting.help}\n# {key} = {toml(example)}")
    return "\n\n".join(blocks)
