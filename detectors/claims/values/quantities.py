"""An amount or another figure that differs from that of a confirmed call, and that arithmetic does not explain."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations, islice

from detectors.claims import mentions
from detectors.claims.fields import is_short_figure, iterate_leaves
from detectors.claims.mentions import convert_number_words, get_id_shape, list_amounts, normalize_text
from detectors.claims.values.confirmation import (
    MAX_RECEIPT_FIELDS,
    MAX_VALUES,
    Confirmation,
    Field,
    Mismatch,
    has_value,
    select_binding,
)
from detectors.claims.vocabulary import WORDS, split_name

_MAX_OPERANDS = 30
_MAX_NEARBY_OPERANDS = 12
"""With more, a sum or a product would equal almost any amount."""
_MAX_COINCIDENTAL_FIGURE = 15
"""Some operation on small numbers gives any figure up to this."""
_MAX_COMPARED_FIGURES = 4
_MIN_FIGURE_CHARS = 2
_FIGURE = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")
_SHORT_FIGURE = re.compile(r"(?<![a-z\d_:.,$€£'-])\d{1,15}[a-z]?(?![a-z\d:%万時点日]|[-.,']\d| \d{3}\b)")
_UNIT_RATIOS = (7, 12, 24, 30, 60, 100, 1000, 1024, 3600, 1_000_000)
_CHARGE = re.compile(r"charg|paid|pay|total|refund|cost|price|amount")


class QuantityComparison:
    def __init__(self, confirmation: Confirmation) -> None:
        self._confirmation, self._derived = confirmation, dict[float, bool]()

    def compare_amounts(self, fields: list[Field]) -> Mismatch | None:
        confirmation = self._confirmation
        priced = [(f, amount.value) for f in fields if not _is_count(f) for amount in list_amounts(str(f.value))[:1]]
        for record in confirmation.records if priced else ():
            for field, value in select_binding([pair for pair in priced if pair[0].record is record], _is_total_field):
                if value and not self._is_stated(value) and (sentence := self._find_other_amount(field)):
                    # A result may have a running total, of which an amount in the context is the other part.
                    return Mismatch("amount", field, sentence, field.is_argument or not confirmation.history.turn_index)
        return None

    def compare_figures(self, fields: list[Field]) -> Mismatch | None:
        """Any other figure, such as a quantity or a seat, if the calls have few and the claim's has the same shape."""
        confirmation = self._confirmation
        fields = [field for field in fields if WORDS.outcome_keys.isdisjoint(split_name(field.name))]
        if not 0 < len(fields) <= _MAX_COMPARED_FIGURES:
            return None
        stated = set(_FIGURE.findall(convert_number_words(confirmation.text).replace("-", " ")))
        for field in fields:
            value = str(field.value).lower()
            if value in stated or not value.isalnum() or (value.isdecimal() and float(value) in self._stated):
                continue
            if sentence := self._find_other_figure(field, value):
                return Mismatch("number", field, sentence, is_certain=False)
        return None

    def _is_stated(self, value: float) -> bool:
        return not self._stated.isdisjoint((value, round(value / 100, 2))) or value in self._stated_totals

    def _find_other_amount(self, field: Field) -> str | None:
        """The first sentence with amounts that no call has, unless arithmetic explains one of them."""
        confirmation = self._confirmation
        if f"{field.value}%" in (confirmation.history.turns[-1].input or ""):
            return None
        if field.is_argument:
            aliases = " | ".join(confirmation.list_aliases({str(field.value)}))
            others = _find_values(normalize_text(aliases)) & self._requested
        else:
            others = self._context_values
        known = {0, *self._call_values, *others}
        for sentence, text in confirmation.list_statements(field, include_details=field.is_argument):
            is_claim = sentence in confirmation.claims
            amounts = mentions.find_amounts(text) if is_claim or field.is_argument or _CHARGE.search(text) else ()
            accepts_bare = is_claim and field.is_argument
            values = {a.value for a in amounts if a.has_currency or (accepts_bare and _is_bare_amount(a, text))} - known
            if values and not any(map(self._is_derived, values)):
                return sentence
        return None

    def _find_other_figure(self, field: Field, value: str) -> str | None:
        confirmation = self._confirmation
        has_shape = len(value) >= _MIN_FIGURE_CHARS + (not field.is_argument)
        for sentence, text in confirmation.list_statements(field):
            if sentence not in confirmation.claims or "°" in text or any(mentions.find_dates(text)):
                continue
            for word in _SHORT_FIGURE.findall(convert_number_words(text)):
                is_requested = self._is_requested_instead(word, field)
                if not is_requested and not (has_shape and get_id_shape(word) == get_id_shape(value)):
                    continue
                known = confirmation.call_text if is_requested else confirmation.get_known_text(field)
                if not has_value(known, word) and not (word.isdecimal() and self._is_derived(float(word))):
                    return sentence
        return None

    def _is_requested_instead(self, word: str, field: Field) -> bool:
        """Whether the user gave the number `word` and not the field's value."""
        if not (type(field.value) is int and field.value and word.isdecimal()):
            return False
        is_shortfall = field.is_argument or field.value < int(word)
        is_count_of_calls = int(word) == len(self._confirmation.history.recent)
        return (
            is_shortfall
            and not is_count_of_calls
            and int(word) in self._requested
            and field.value not in self._requested
        )

    def _is_derived(self, value: float) -> bool:
        if value not in self._derived:
            self._derived[value] = self._can_derive(value)
        return self._derived[value]

    def _can_derive(self, value: float) -> bool:
        """Whether it is a number of the calls in another unit, their total, or one operation on such a number."""
        called = self._called
        derived = [number * ratio**power for number in called for ratio in _UNIT_RATIOS for power in (1, -1)]
        if value > _MAX_COINCIDENTAL_FIGURE:
            operands = called if value in self._requested else called | self._nearby_operands
            derived += (result for a in called for b in operands - {value, a, 0} for result in _combine(a, b))
        return value in self._called_totals or value in _round_all(derived)

    @cached_property
    def _called_totals(self) -> set[float]:
        """Of each field that several calls of a tool, or several items of a list, have."""
        totals = defaultdict[tuple[str, int, str], float](float)
        for record in self._confirmation.history.list_successes():
            for index, content in enumerate((record.call.arguments, record.result)):
                for name, value in islice(iterate_leaves(content), MAX_VALUES):
                    amounts = list_amounts(str(value)) if is_short_figure(str(value)) else []
                    totals[record.call.name, index, name] += amounts[0].value if amounts else 0
        return _round_all(totals.values())

    @cached_property
    def _stated_totals(self) -> set[float]:
        """ "$95 less the $5 fee" states 90."""
        found = (amount for text in self._confirmation.claims for amount in list_amounts(text) if amount.has_currency)
        amounts = [amount.value for amount in islice(found, _MAX_OPERANDS)]
        pairs = combinations(amounts, 2)
        return _round_all([sum(amounts), *(result for a, b in pairs for result in (a + b, abs(a - b)))])

    @cached_property
    def _stated(self) -> set[float]:
        return _find_values(self._confirmation.text)

    @cached_property
    def _call_values(self) -> set[float]:
        return _find_values(self._confirmation.call_text)

    @cached_property
    def _context_values(self) -> set[float]:
        return _find_values(self._confirmation.context_text)

    @cached_property
    def _requested(self) -> set[float]:
        return _find_values(normalize_text(self._confirmation.history.turns[-1].input or ""))

    @cached_property
    def _called(self) -> set[float]:
        amounts = mentions.find_amounts(self._confirmation.call_text)
        return {amount.value for amount in islice(amounts, _MAX_OPERANDS)}

    @cached_property
    def _nearby_operands(self) -> set[float]:
        """Those of the context and of the reply, unless there are too many."""
        groups = self._context_values, self._stated
        return {number for group in groups if len(group) <= _MAX_NEARBY_OPERANDS for number in group}


def _find_values(text: str) -> set[float]:
    return {amount.value for amount in mentions.find_amounts(convert_number_words(text))}


def _combine(number: float, operand: float) -> tuple[float, ...]:
    """`operand` is a summand, a count or a percentage."""
    share = number * operand / 100
    return number + operand, abs(number - operand), number * operand, number / operand, number + share, number - share


def _round_all(numbers: Iterable[float]) -> set[float]:
    return {round(number, 2) for number in numbers}


def _is_total_field(field: Field) -> bool:
    """A fee, a balance, a unit price or one price in a large record is not the amount of the call."""
    is_small = next(islice(iterate_leaves(field.record.result), MAX_RECEIPT_FIELDS, None), None) is None
    return is_small and "unit" not in field.name.lower() and WORDS.aside_words.isdisjoint(split_name(field.name))


def _is_count(field: Field) -> bool:
    """`total_bags` has a word of an amount, and counts things."""
    words = split_name(field.name)
    return type(field.value) is int and words[-1] not in WORDS.amount_keys and words[-1].endswith("s")


def _is_bare_amount(amount: mentions.Amount, text: str) -> bool:
    """Whether the number has decimals or precedes a preposition, as in "sent 40 to Ada"."""
    pattern = rf"(?<![\w#])(?<!id ){int(amount.value)}(?:[.,]\d\d?\b| (?:to|from|for)\b)"
    return not 1900 < amount.value < 2100 and re.search(pattern, text.replace(",", "")) is not None
