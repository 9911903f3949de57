"""Numbers in the agent's sentences."""


def size(size_bytes: float) -> str:
    mib = max(0.0, size_bytes) / (1 << 20)
    amount, unit = (mib, "MiB") if mib < 999.5 else (mib / 1024, "GiB")
    return f"{amount:.1f} {unit}" if 0 < amount < 9.95 else f"{amount:.0f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
