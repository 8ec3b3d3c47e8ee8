"""Selectors of labels, as in common/wire/labels.c. The aggregator checks their limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping


class Selector:
    def __init__(self, text: str) -> None:
        self._present: set[str] = set()
        self._absent: set[str] = set()
        self._any_of: dict[str, set[str]] = defaultdict(set)
        self._none_of: set[tuple[str, str]] = set()
        for condition in filter(None, text.split(",")):
            name, equals, value = (part.strip(" ") for part in condition.partition("="))
            if not equals:
                (self._absent if name.startswith("!") else self._present).add(name.lstrip("!"))
            elif name.endswith("!"):
                self._none_of.add((name[:-1].strip(" "), value))
            else:
                self._any_of[name].add(value)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return (self._present <= labels.keys() and self._absent.isdisjoint(labels)
                and self._none_of.isdisjoint(labels.items())
                and all(labels.get(name) in values for name, values in self._any_of.items()))
