"""Rule `different_value`, for money that is said to be charged or refunded and is in no ledger of the results."""

import re
from itertools import combinations

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.fields import iterate_leaves
from detectors.claims.history import History
from detectors.claims.mentions import find_amounts, normalize_text
from detectors.claims.reply import Reply
from detectors.claims.rules.violation import Violation
from detectors.claims.values.confirmation import Field, Mismatch
from detectors.claims.verbs import is_affirmative
from detectors.text.features import tokenize

_MAX_OPERANDS = 12
_MAX_TERMS = 4
_SETTLEMENT = re.compile(r"(?:be(?:en)?|was|were) (?:\w+ly )?(?:charged|refunded|returned|credited|issued|processed)")
_EARLIER_PAYMENT = re.compile(r"\b(?:originally|previously|initially)\b")
_LEDGER_KEY = re.compile(r"(?i)payment|transaction|ledger|charges|refunds")


def check_settlement(claim: Claim, record: CallRecord, reply: Reply, history: History) -> Violation | None:
    """`record` backs `claim`. Applies if its result lists payments, so that a new one would be among them."""
    if not (ledger := _list_ledger_amounts(record)):
        return None
    sentences = [text for text in reply.sentences if _SETTLEMENT.search(text) and not _EARLIER_PAYMENT.search(text)]
    known = {0, *_list_known_amounts(history)} if sentences else set()
    for sentence in sentences:
        stated = {amount.value for amount in find_amounts(normalize_text(sentence)) if amount.has_currency}
        is_known = any(amount in known or round(amount * 100, 2) in known for amount in stated)
        if stated and not is_known and is_affirmative(tuple(tokenize(sentence))):
            mismatch = Mismatch("amount", Field(record, "amount", ledger[-1], False), sentence)
            return Violation("different_value", claim, True, record, mismatch)
    return None


def _list_ledger_amounts(record: CallRecord) -> list[float]:
    fields = record.result.items() if type(record.result) is dict else ()
    entries = [value for key, value in fields if type(value) is list and _LEDGER_KEY.search(key)]
    return [abs(value) for name, value in iterate_leaves(entries) if name == "amount" and type(value) in (int, float)]


def _list_known_amounts(history: History) -> set[float]:
    """Each number of a write, the sums of its prices or payments, and the sums of the writes' latest payments."""
    known, latest = set[float](), list[float]()
    for record in history.list_successes():
        numbers = [
            (name, abs(v))
            for name, v in iterate_leaves([record.call.arguments, record.result])
            if type(v) in (int, float)
        ]
        known.update(round(value, 2) for _, value in numbers)
        known |= _sum_subsets([value for name, value in numbers if "price" in name and value % 1])
        known |= _sum_subsets(ledger := _list_ledger_amounts(record))
        latest += [value for name, value in numbers if "difference" in name] or ledger[-1:]
    return known | _sum_subsets(latest) | {round(abs(a - b), 2) for a, b in combinations(latest[-_MAX_OPERANDS:], 2)}


def _sum_subsets(amounts: list[float]) -> set[float]:
    operands = amounts[-_MAX_OPERANDS:]
    subsets = (subset for size in range(2, _MAX_TERMS + 1) for subset in combinations(operands, size))
    return {round(sum(subset), 2) for subset in (operands, *subsets)}
