"""The choices behind one graph, all derived from one seed: a draw from Hypothesis for each would cost too much."""

import hashlib
from collections import Counter
from typing import TypeVar

T = TypeVar("T")
Site = tuple[str, int]  # A label, and how often it was used before.


class Choices:
    """Each choice depends on its label alone, so that undoing one twist leaves the other choices as they were."""

    def __init__(self, seed: str, undone: frozenset[Site]) -> None:
        self.twists: dict[Site, str] = {}
        self._seed = seed
        self._undone = undone
        self._uses: Counter[str] = Counter()
        self._rate = self.pick("chance of a twist", 0.06, 0.12, 0.25)

    def _draw(self, label: str) -> tuple[Site, float, int]:
        site = label, self._uses[label]
        self._uses[label] += 1
        digest = hashlib.blake2s(f"{self._seed} {site}".encode(), digest_size=8).digest()
        index, chance = divmod(int.from_bytes(digest, "little"), 2**32)
        return site, chance / 2**32, index

    def pick(self, label: str, *options: T) -> T:
        """One of several options that are equally ordinary."""
        return options[self._draw(label)[2] % len(options)]

    def vary(self, label: str, ordinary: T, *others: T, weight: float = 1) -> T:
        """The ordinary value or, as a twist, another."""
        site, chance, index = self._draw(label)
        if chance >= self._rate * weight or site in self._undone or not others:
            return ordinary
        value = others[index % len(others)]
        self.twists[site] = f"{label}: {value}" if isinstance(value, str) else label
        return value

    def twist(self, label: str, weight: float = 1) -> bool:
        return self.vary(label, False, True, weight=weight)

    def permutation(self, label: str, count: int) -> list[int]:
        return sorted(range(count), key=lambda _: self._draw(label)[1])
