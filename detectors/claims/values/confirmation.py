"""A reply that confirms calls, and the values of those calls."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

from detectors.analysis.masking import convert_masks_to_ids
from detectors.claims import mentions
from detectors.claims.call_record import CallRecord
from detectors.claims.fields import classify_field, is_short_figure, iterate_leaves
from detectors.claims.history import History
from detectors.claims.mentions import normalize_text
from detectors.claims.overrides import find_overrides
from detectors.claims.vocabulary import WORDS, split_name
from trajectory.masks import MASK

MAX_VALUES = 200
MAX_RECEIPT_FIELDS = 15
_MAX_MESSAGE_CHARS = 300
_ASIDE = re.compile(
    rf"\b({'|'.join(sorted(WORDS.aside_words))}|on your|of your)\b(?: [^\W\d]++){{0,4}}:? \W?\d[\w.,:/-]*+"
    r"(?:(?: [^\W\d]++)? at \d[\w:]*+)?"
)
_OTHER_TOPIC = re.compile(r"^(?:Your|The) other\b|\bunchanged\b")
_ORIGIN = re.compile(r"\bfrom\b.{1,40}?\bto\b")


class Field(NamedTuple):
    record: CallRecord
    name: str
    value: Any
    is_argument: bool


class Mismatch(NamedTuple):
    kind: Literal["date", "time", "amount", "id", "number", "value"]
    field: Field
    sentence: str
    is_certain: bool = True


class Confirmation:
    def __init__(self, claims: list[str], details: list[str], records: list[CallRecord], history: History) -> None:
        """`claims` are the sentences that confirm `records`, and `details` are the reply's other statements."""
        self.claims, self.details, self.records, self.history = claims, details, records, history
        self.text = normalize_text("\n".join(claims + details))
        self._statements: dict[tuple[str, frozenset[str], bool], str] = {}

    @cached_property
    def fields(self) -> list[Field]:
        return list(islice(self._list_fields(), MAX_VALUES))

    def _list_fields(self) -> Iterator[Field]:
        for is_argument in (True, False):
            for record in self.records:
                for name, value in iterate_leaves(get_effective_arguments(record) if is_argument else record.result):
                    value = convert_masks_to_ids(value)
                    if name == "url" and is_argument and type(value) is str:
                        yield from (Field(record, "id", part, True) for part in value.partition("?")[0].split("/")[3:])
                    if name in ("", "message") and type(value) is str and not is_argument:
                        yield from _parse_message_fields(record, value)
                    elif type(value) in (int, float) or (
                        classify_field(name) != "free" and is_short_figure(value) and not MASK.search(value)
                    ):
                        yield Field(record, name, value, is_argument)

    @cached_property
    def call_text(self) -> str:
        """The values of these calls, the turn's other writes and later look-ups. A message's body proves nothing."""
        others = [record for record in self.history.recent if record.is_done and record.tool.actions]
        others += self.history.list_reads_after(self.records[-1])
        has_other_action = any(record.tool.actions != {"send"} for record in self.records)
        values = (
            str(value)
            for record in dict.fromkeys(self.records + others)
            for name, value in iterate_leaves([get_effective_arguments(record), record.result])
            if not (has_other_action and record.tool.actions == {"send"} and classify_field(name) == "free")
        )
        return normalize_text("\n".join(values))

    @cached_property
    def context_text(self) -> str:
        """What the agent was shown apart from these calls."""
        history = self.history
        records = history.list_reads() + history.list_earlier_calls()
        texts = [record.text.replace('":', '": ') for record in records]  # A number after a colon is a part of a time.
        return normalize_text(
            "\n".join([*texts, *(turn.input or "" for turn in history.turns[-10:]), history.instructions])
        )

    def list_aliases(self, values: set[str]) -> list[str]:
        """The values of each small looked-up record that has one of `values`, such as an order's id and its number."""
        reads = self.history.list_reads()
        records = (record for read in reads for record in _list_flat_records(read.result, read.call.arguments))
        return [alias for record in records if not values.isdisjoint(record) for alias in record]

    def list_statements(self, field: Field, include_details: bool = False) -> Iterator[tuple[str, str]]:
        """Each sentence that may give the field's value, and its normalized text without asides such as a fee."""
        topic = WORDS.aside_words.intersection((*split_name(field.name), *split_name(field.record.call.name)))
        is_update = "update" in field.record.tool.actions
        details = (text for text in self.details if include_details or is_detail_line(text))
        for sentence in (*self.claims, *details):
            if (key := (sentence, topic, is_update)) not in self._statements:
                self._statements[key] = _remove_asides(*key)
            if text := self._statements[key]:
                yield sentence, text

    def get_known_text(self, field: Field) -> str:
        """A reply may give a value that it looked up instead of a result's, but not instead of an argument's."""
        return self.call_text if field.is_argument else f"{self.call_text}\n{self.context_text}"


def get_effective_arguments(record: CallRecord) -> Any:
    """If the result has another value in an argument's field, the tool changed it, and that value counts."""
    arguments, result = record.call.arguments, record.result
    overrides = find_overrides(record.call, result)
    return arguments | {key: result[result_key] for key, result_key in overrides.items()} if overrides else arguments


def has_value(text: str, value: Any) -> bool:
    wording = f"{value:.15g}" if type(value) is float else str(value).lower().replace("_", " ")
    return re.search(rf"(?<![\w.,]){re.escape(wording)}(?!\w|[.,]\d)", text) is not None


def select_binding(values: list[tuple[Field, Any]], is_outcome: Any) -> list[tuple[Field, Any]]:
    """The arguments, or else the result's only value if `is_outcome` accepts its field."""
    if arguments := [pair for pair in values if pair[0].is_argument]:
        return arguments
    outcomes = [pair for pair in values if is_outcome(pair[0])]
    return outcomes[:1] if all(value == outcomes[0][1] for _, value in outcomes) else []


def is_detail_line(sentence: str) -> bool:
    """Whether it is a list item, a table row or a labelled value."""
    return (
        sentence.startswith(("-", "*", "•", "|", '"', "It ", "See you"))
        or ": " in sentence[:30]
        or "：" in sentence[:15]
    )


def _list_flat_records(result: Any, arguments: Any) -> Iterator[list[str]]:
    """A look-up's arguments belong to its record if it has only one."""
    items = result[:MAX_RECEIPT_FIELDS] if type(result) is list else [result]
    for item in (item for item in items if type(item) is dict and len(item) <= MAX_RECEIPT_FIELDS):
        values = [*item.values(), *(arguments.values() if len(items) == 1 and type(arguments) is dict else ())]
        yield [str(value) for value in values if type(value) in (str, int, float)]


def _remove_asides(sentence: str, topic: frozenset[str], is_update: bool) -> str:
    """Empty if the sentence is about something else. An update's "from" value is an aside too."""
    if _OTHER_TOPIC.search(sentence):
        return ""
    text = _ASIDE.sub(lambda match: match[0] if match[1] in topic else " ", normalize_text(sentence))
    return _ORIGIN.sub(" ", text) if is_update else text


def _parse_message_fields(record: CallRecord, message: str) -> Iterator[Field]:
    if len(message) <= _MAX_MESSAGE_CHARS and "\n" not in message:
        yield from (Field(record, "amount", a.value, False) for a in mentions.list_amounts(message) if a.has_currency)
        yield from (Field(record, "id", word, False) for word in mentions.find_ids(normalize_text(message)))
