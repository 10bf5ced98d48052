"""Writes the ranks of a patch of windows as straight minima and maxima. Windows share the sorting of what they share.

The method is that of Adams, "Fast median filters using separable sorting networks" (2021).
"""

import functools
from collections.abc import Iterator

# A line of the input and an item in it.
Place = tuple[int, int]
# ("load", line, item), or "min" or "max" with the numbers of two earlier terms.
Term = tuple[str, int, int]


class Network:
    """Builds a sorting network out of numbered terms. Each is a load, or the min or max of two earlier terms.

    Methods take and give the numbers of terms, and a term that is asked for twice is made once. Lines of the input have
    `lanes` interleaved channels.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._numbers: dict[Term, int] = {}
        self._sorted = functools.cache(self._sort)

    def _term(self, *term: str | int) -> int:
        """Gives the number of a term, and adds the term if it is new."""
        return self._numbers.setdefault(term, len(self._numbers))  # type: ignore[arg-type]

    def merged(self, a: list[int], b: list[int]) -> list[int]:
        """Merges two sorted lists into one, by Batcher's merge of the even and of the odd places."""
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return [self._term(op, *sorted(a + b)) for op in ("min", "max")]
        (first, *even), odd = self.merged(a[::2], b[::2]), self.merged(a[1::2], b[1::2])
        middle = [each for pair in zip(odd, even, strict=False) for each in self.merged([pair[0]], [pair[1]])]
        return [first, *middle, *even[len(odd) :], *odd[len(even) :]]

    def _halves(self, places: frozenset[Place]) -> Iterator[frozenset[Place]]:
        """Cuts places in two at the roundest line, or else item, so that overlapping sets have halves in common."""
        axis = int(len({line for line, _ in places}) == 1)
        positions = {place: place[axis] // (self._lanes if axis else 1) for place in places}
        shift = (min(positions.values()) ^ max(positions.values())).bit_length() - 1
        return (frozenset(p for p in places if positions[p] >> shift & 1 == side) for side in (0, 1))

    def _sort(self, places: frozenset[Place], only: str = "") -> list[int]:
        """Gives the values at these places in order, or `only` their "min" or their "max"."""
        if len(places) <= 1:
            return [self._term("load", *place) for place in places]
        a, b = (self._sorted(half, only) for half in self._halves(places))
        return [self._term(only, *sorted(a + b))] if only else self.merged(a, b)

    def in_order(self, places: frozenset[Place]) -> list[int]:
        """Gives the values at these places, from the least to the greatest."""
        return self._sorted(places, "")

    def loaded(self, line: int, count: int) -> list[int]:
        """Gives the first `count` items of a line, as they are."""
        return [self._term("load", line, item) for item in range(count)]

    def rank_among(self, lists: list[list[int]], rank: int) -> int:
        """Gives the value of this `rank`, counted from 0, among all values of several sorted lists."""
        known, later = list[int](), sum(map(len, lists))
        for values in lists:
            later -= len(values)
            dropped = max(rank - later, 0)
            known, rank = self.merged(known, values)[dropped : rank + 1], rank - dropped
        return known[0]

    def extreme(self, window: frozenset[Place], op: str) -> int:
        """Gives the "min" or the "max" of a window."""
        return self._sorted(window, op)[0]

    def ranks(self, windows: dict[Place, frozenset[Place]], rank: int, known: tuple[int, ...] = ()) -> dict[Place, int]:
        """Gives, for each window, the value of this `rank` among its own values and the sorted `known` ones."""
        common = frozenset.intersection(*windows.values())
        rest = {output: window - common for output, window in windows.items()}
        # With so many values still to come, those far from the rank cannot end up there.
        dropped = max(rank - len(next(iter(rest.values()))), 0)
        known = tuple(self.merged(list(known), self._sorted(common, ""))[dropped : rank + 1])
        if len(windows) == 1:
            return dict.fromkeys(windows, known[0])
        lines, lanes = len({line for line, _ in windows}), {item % self._lanes for _, item in windows}
        if len(lanes) > 1:
            order = sorted(windows, key=lambda output: output[1] % self._lanes)
            cut = sum(item % self._lanes == min(lanes) for _, item in windows)
        else:
            order, cut = sorted(windows, key=lambda output: output[lines * lines < len(windows)]), len(windows) // 2
        first, second = ({output: rest[output] for output in side} for side in (order[:cut], order[cut:]))
        return self.ranks(first, rank - dropped, known) | self.ranks(second, rank - dropped, known)

    def needed(self, results: list[int]) -> dict[int, Term]:
        """Gives the terms that these results depend on. They come line by line, so that few are held at once."""
        terms, wanted, last_line = list(self._numbers), set(results), dict[int, int]()
        for number in range(len(terms) - 1, -1, -1):
            wanted.update(terms[number][1:] if number in wanted and terms[number][0] != "load" else ())
        for number in sorted(wanted):
            op, a, b = terms[number]
            last_line[number] = a if op == "load" else max(last_line[a], last_line[b])
        return {number: terms[number] for number in sorted(last_line, key=last_line.__getitem__)}
