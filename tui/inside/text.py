"""Numbers in sentences, and in version strings."""

import re
from typing import Tuple


def format_size(size_bytes: float) -> str:
    mib = max(0.0, size_bytes) / (1 << 20)
    amount, unit = (mib, "MiB") if mib < 999.5 else (mib / 1024, "GiB")
    return f"{amount:.1f} {unit}" if 0 < amount < 9.95 else f"{amount:.0f} {unit}"


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def version_numbers(text: str) -> Tuple[int, ...]:
    """Every number in a version or a library's file name, for comparing."""
    return tuple(map(int, re.findall(r"\d+", text)))
