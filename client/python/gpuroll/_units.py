"""Durations, sizes, names and host lists, as the command reads them, and the clock."""

from __future__ import annotations

import re
import time
from datetime import timedelta
from itertools import product
from typing import Union

from .errors import Invalid

Duration = Union[str, float, timedelta]  # "1h30m", or a number of seconds.
Size = Union[str, int]  # "20G", or a number of bytes.

_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) *"
_TIME = re.compile(_NUMBER + "(ms|s|min|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_SIZE = re.compile(_NUMBER + "(?:B|([KMGT])(?:i?B)?)", re.IGNORECASE)
_HOST = re.compile(r"(?:[^][,\s]|\[[^][]*\])+")
_RANGE = re.compile("([0-9]{1,18})(?:-([0-9]{1,18}))?")
_MAX_HOSTS = 1_000_000


def now() -> float:
    """On Linux it runs on while the machine sleeps, so that a lease is old after a suspend."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and value and not _TIME.sub("", value):
        value = sum(float(number) * _SECONDS[unit] for number, unit in _TIME.findall(value))
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 1e15:
        return value
    raise Invalid(f"{value!r} is not a duration; give seconds, or a text such as '500ms' or '10m'")


def size(value: object) -> int:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        value = float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 2**63:
        return int(value)
    raise Invalid(f"{value!r} is not a size; give bytes, or a text such as '512M' or '40G'")


def name_order(name: str) -> tuple[bool, list[tuple[str, int]], str]:
    """A key that puts g2 before g10, and an absent name last."""
    parts = re.findall("([0-9]+)|(.)", name)
    return not name, [(other or "0", int(digits or 0)) for digits, other in parts], name


def _parse_range(text: str) -> tuple[range, int]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise Invalid("nodes: a bracket holds only numbers and ranges, as in [1-4,7]")
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not numbers:
        raise Invalid(f"nodes: the range {text} runs backwards")
    return numbers, len(match[1])


def expand_hosts(text: str) -> set[str]:
    """The names in a host list such as "g[01-04,9],r[1-2]n[1-8]"."""
    if re.search(r"[][]", re.sub(r"\[[^][]*\]", "", text)):
        raise Invalid("nodes: a bracket is never closed, or was never opened")
    names: set[str] = set()
    total = 0
    for pattern in _HOST.findall(text):
        choices, count = [], 1
        for i, part in enumerate(re.split(r"[][]", pattern)):
            ranges = [_parse_range(each) for each in part.split(",")] if i % 2 else []
            count *= sum(len(numbers) for numbers, _ in ranges) or 1
            if total + count > _MAX_HOSTS:
                raise Invalid(f"nodes: it expands to more than {_MAX_HOSTS} names")
            choices.append([f"{n:0{width}}" for each, width in ranges for n in each] or [part])
        total += count
        names.update(map("".join, product(*choices)))
    return names
