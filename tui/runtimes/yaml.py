"""Writes a manifest as YAML, for people to read and paste."""

import json
import re


def as_yaml(value: object) -> str:
    """Anything but a plain word is quoted as JSON, which YAML accepts."""
    if isinstance(value, dict) and value:
        lines = []
        for key, item in value.items():
            text = as_yaml(item)
            nested = isinstance(item, dict | list) and item
            lines.append(
                as_yaml(key) + (f":\n{text}".replace("\n", "\n  ") if nested else f": {text}")
            )
        return "\n".join(lines)
    if isinstance(value, list) and value:
        return "\n".join("- " + as_yaml(item).replace("\n", "\n  ") for item in value)
    plain = r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./-]*"
    if isinstance(value, str) and re.fullmatch(plain, value, re.ASCII | re.IGNORECASE):
        return value
    return json.dumps(value, ensure_ascii=False)
