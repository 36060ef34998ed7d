"""Sizes and durations, as people write and read them."""

import re

MIB = 1 << 20
GIB = 1 << 30
MIB_PER_GIB = 1024

# Digits are bounded so that no input, however long, becomes an overflow or an endless number.
_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_SECONDS_PER = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_bytes(text: str) -> int:
    """`24 GiB`, `192GB`, `8G` or a plain count of bytes. As in WDL, only `Gi` means 1024³."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text[:80]!r} is not a size; write it like 512MiB or 24GiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_mib(text: str) -> int:
    """A size of memory in a flag or setting, where a bare `8` is surely not eight bytes."""
    size = parse_bytes(text)
    if size < MIB:
        raise ValueError(f"{text!r} is less than 1 MiB; give a unit, as in 8GiB")
    return whole_mib(size)


def whole_mib(size_bytes: int) -> int:
    return -(-size_bytes // MIB)


def parse_seconds(text: str) -> float:
    """`30s`, `5m`, `2h15m`, `7d` or a plain count of seconds."""
    compact = re.sub(r"\s*([dhms])\s*", r"\1", " ".join(text.lower().split()))
    if re.fullmatch(_NUMBER, compact):
        return float(compact)
    if not re.fullmatch(rf"(?:{_NUMBER}[dhms]){{1,4}}", compact):
        raise ValueError(f"{text[:80]!r} is not a duration; write it like 30s, 5m, 2h15m or 7d")
    parts = re.findall(rf"{_NUMBER}([dhms])", compact)
    return sum(float(number) * _SECONDS_PER[unit] for number, unit in parts)


def show_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def show_mib(mib: int) -> str:
    return show_bytes(mib * MIB)


def show_seconds(seconds: float) -> str:
    """The two largest units: `4.2s`, `45m`, `2h15m`."""
    if seconds < 10:
        return f"{round(max(seconds, 0.0), 1):g}s"
    left = round(seconds)
    parts: list[str] = []
    for unit, size in _SECONDS_PER.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{count} {noun if count == 1 else plural}"
