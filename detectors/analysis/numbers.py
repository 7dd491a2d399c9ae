"""Numbers in text: their readings, and what arithmetic can derive from them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, combinations, islice

from detectors.analysis.calls import ResultTexts
from trajectory.model import Retrieval, ToolCall, Turn
from trajectory.values import to_text

NUMBER = re.compile(r"\d(?:\d{0,2}(?:[ \xa0\u202f']\d{3})+(?:[.,]\d+)?(?!\d)|\d*+(?:[.,]\d++)*+)")

_MAX_OPERANDS = 25
_MAX_NUMBER_CHARS = 20
_MAX_DISTINCT_OPERANDS = 6
_MAX_OPERANDS_OF_WORKING = 2
"""A reply that quotes an operand too may compute in more steps than are enumerated here."""
_COUNTS = (2, 3, 4, 5, 7, 12, 24, 30, 52)
"""Multipliers that a message may spell out, as in "a week" or "three nights"."""
_IMPERIAL_FACTORS = (1.609344, 2.20462, 3.28084)
"""Kilometers in a mile, pounds in a kilogram and feet in a meter."""
_UNIT_FACTORS = (1, 100, 0.01, 1e3, 1e-3, 1e-6, 1e-9, 60, 1 / 60, 1 / 3600, 2**-10, 2**-20, 2**-30)
_OPERAND = re.compile(
    r"\d(?:(?<![\dA-Za-z_#]\d)|(?<=\\n\d))(?<!\d[:.,-]\d)\d*+(?:[.\xa0\u202f']\d++|,\d++| \d{3}\b)*+(?![:-]\d)"
)
"""A number that is no part of a date, a time or an id."""
_PERCENT = re.compile(r"\s?(?:[%％]|per ?cent)")
_CONVERTED_UNIT = re.compile(r"\s?(?:°|º|degree|k[mg]|kilo|mi\b|mile|mph|lb|pound|f(?:ee)?t|m\b|met|[FC]\b)")
_DECIMAL_COMMA = re.compile(r",\d\d?$|\.\d{3}$")
_YEAR = re.compile(r"(?<=[a-z,] )(?:19|20)\d\d\b(?![.,]\d)")
_GROUP_SEPARATORS = {mark: re.compile(rf"[{mark}\s']") for mark in ",."}


class Operands:
    """The numbers in the user's messages, the calls and the results, up to `_MAX_OPERANDS`."""

    def __init__(self, result_texts: ResultTexts) -> None:
        self._result_texts = result_texts
        self._numbers: list[str] = []
        self.is_full = False
        """The last result of `exceeds_limit`."""
        self._unread_turns: list[Turn] = []
        self.add_turn = self._unread_turns.append

    def exceeds_limit(self) -> bool:
        """Whether nearly any figure is within reach of arithmetic, so that none is worth checking."""
        while self._unread_turns and not self.is_full:
            turn = self._unread_turns.pop()
            self.is_full |= "earlier_turns" in turn.gaps
            found = chain.from_iterable(map(_find_operands, self._iterate_texts(turn)))
            self._numbers += islice(found, _MAX_OPERANDS + 1)
            self.is_full |= len(self._numbers) > _MAX_OPERANDS
        return self.is_full

    def may_derive(self, number: str, preceding_text: str, unit: str) -> bool:
        """Whether arithmetic on the operands and the numbers in `preceding_text` can give `number`.

        `unit` is the text that follows `number`.
        """
        if self.exceeds_limit():
            return True
        texts = (*self._numbers, *islice(_find_operands(_YEAR.sub("", preceding_text)), _MAX_OPERANDS))
        operands = [value for text in texts for value in _read_operand(text, number)]
        shows_working = not set(find_numbers(self._numbers)).isdisjoint(find_numbers([preceding_text, unit]))
        if len(set(operands)) > (_MAX_OPERANDS_OF_WORKING if shows_working else _MAX_DISTINCT_OPERANDS):
            return True
        derived = sorted(_derive_numbers(operands, unit))
        readings = parse_number(number)
        readings += [(100 * value, 100 * tolerance) for value, tolerance in readings if value % 1]  # In cents.
        return any(_contains_near(derived, value, tolerance) for value, tolerance in readings)

    def _iterate_texts(self, turn: Turn) -> Iterator[str]:
        yield turn.input or ""
        for step in turn.steps:
            if type(step) is ToolCall:
                yield self._result_texts[step]
                yield to_text(step.arguments)
            elif type(step) is Retrieval:
                yield to_text(step.documents)


def contains_number(sorted_values: list[float], number: str) -> bool:
    """Whether `sorted_values` has `number`, rounded or in another unit."""
    return any(
        _contains_near(sorted_values, value / factor, tolerance / factor)
        for value, tolerance in parse_number(number)
        for factor in _UNIT_FACTORS
    )


def parse_number(text: str) -> list[tuple[float, float]]:
    """The value and rounding tolerance with a decimal point, and with a decimal comma: 1,250 is 1250 or 1.25."""
    if text.isdecimal() and len(text) <= _MAX_NUMBER_CHARS:
        return [(float(text), 0.51)]
    readings = []
    for decimal_mark, group_mark in (".,", ",.") if len(text) <= _MAX_NUMBER_CHARS else ():
        whole, _, fraction = text.partition(decimal_mark)
        first_group, *groups = _GROUP_SEPARATORS[group_mark].split(whole)
        if set(map(len, groups)) <= {3} and (not fraction or fraction.isdecimal()):
            readings.append((float(f"{first_group}{''.join(groups)}.{fraction}0"), 0.51 * 10 ** -len(fraction)))
    return readings


def find_numbers(texts: Iterable[str]) -> Iterator[float]:
    for match in {match for text in texts for match in NUMBER.findall(text)}:
        for part in {match, *re.split(r"[,\s]", match)}:  # A comma may separate the members of a list.
            yield from (value for value, _ in parse_number(part))


def _find_operands(text: str) -> Iterator[str]:
    for match in _OPERAND.finditer(text):
        yield from match[0].split(",") if text[match.start() - 1] == "[" else (match[0],)  # A JSON list.


def _read_operand(text: str, result: str) -> list[float]:
    """Reads 1.200 as `result` is written: with a decimal comma, it is 1200."""
    readings = parse_number(text)
    has_decimal_comma = len(text.partition(".")[2]) == 3 and not text.startswith("0") and _DECIMAL_COMMA.search(result)
    return [value for value, _ in (readings[-1:] if has_decimal_comma else readings[:1]) if value]


def _derive_numbers(operands: list[float], unit: str) -> Iterator[float]:
    total, distinct = sum(operands), sorted(set(operands))
    yield from (total / max(len(operands), 1), *(value + step for value in distinct for step in (1, -1)))
    for start in range(len(operands)):  # The total of a list.
        yield from accumulate(operands[start:])
    for low, high in combinations(distinct, 2):
        yield from (low + high, high - low)
    if _PERCENT.match(unit):
        yield from (100 - value for value in distinct)
        yield from (100 * value / total for value in distinct)
        for low, high in combinations(distinct, 2):
            yield from (100 * part / whole for part in (low, high, high - low) for whole in (low, high, low + high))
        return
    if _CONVERTED_UNIT.match(unit):
        yield from (value * factor**power for value in distinct for factor in _IMPERIAL_FACTORS for power in (1, -1))
        yield from (degrees for value in distinct for degrees in (value * 1.8 + 32, (value - 32) / 1.8))
    yield from (value * count**power for value in distinct for count in _COUNTS for power in (1, -1))
    yield from (part for value in distinct for part in divmod(value, 60) if value > 60)  # Hours and minutes.
    for low, high in combinations(distinct, 2):
        share = low * high if low < 1 else low * high / 100
        yield from (low * high, high / low, share, high + share, high - share, 12 * low * high, abs(12 * low - high))
    yield from (sum(subset) for size in (3, 4, 5) for subset in combinations(distinct, size))
    for low, middle, high in combinations(distinct, 3):
        yield from (
            high - middle - low,
            high + middle - low,
            low * middle + high,
            high * middle / low,
            low * high + middle,
            middle * high * (1 + low),
        )


def _contains_near(sorted_values: list[float], value: float, tolerance: float) -> bool:
    index = bisect_left(sorted_values, value - tolerance)
    return index < len(sorted_values) and sorted_values[index] <= value + tolerance
