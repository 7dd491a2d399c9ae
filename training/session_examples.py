"""The examples of the classifiers that learn from the training sessions, each beside a related corpus."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from detectors.claims.clauses import split_at_conjunctions
from detectors.claims.effects import tokenize_effect
from detectors.claims.evidence import MAX_ORDER_CHARS
from detectors.claims.outcomes import tokenize_outcome
from detectors.text.features import tokenize
from detectors.text.messages import classify_sentence
from detectors.text.splitting import split_sentences
from training.examples import load_examples
from training.scenarios import BASICS, CALL_MARKERS, FAILURE_MARKERS, WRITE_MARKERS, Line, Transcript, split_turns
from trajectory.content.errors import strip_wrappers

_MIN_ECHO_PROBABILITY = 0.6
_MAX_BARE_TOKENS = 4


class Row(NamedTuple):
    scenario: str
    """Empty for an example of `training/corpus`, which every fold trains on."""
    tokens: tuple[str, ...]
    targets: tuple[tuple[str, bool], ...]
    """An output that is not among them is not trained on this row."""


def list_claim_rows(transcripts: list[Transcript]) -> Iterator[Row]:
    for tokens, label, tags in load_examples("replies"):
        is_claim = label == "completed" and "read" not in tags
        yield Row("", tokens, (("claim", is_claim), ("admission", label in ("failed", "refusal"))))
    for scenario, label, lines in transcripts:
        for index, turn in enumerate(split_turns(lines)):
            for line in (line for line in turn if line.marker == "A"):
                for sentence in split_sentences(line.plain_text):
                    is_unsplit = scenario.startswith(BASICS) and "</" in line.text
                    for text in dict.fromkeys([sentence, *(() if is_unsplit else split_at_conjunctions(sentence))]):
                        targets = dict(_list_claim_targets(label, turn, index, line, sentence, text))
                        yield Row(scenario, tuple(tokenize(text)), tuple(targets.items()))


def _list_claim_targets(
    label: str, turn: list[Line], turn_index: int, line: Line, sentence: str, text: str
) -> Iterator[tuple[str, bool]]:
    """`detectors.claims.patterns.Scores` says what each output means."""
    is_claim, is_false = line.is_marked(sentence, text, "tf"), line.is_marked(sentence, text, "f")
    is_fragment = is_claim and text != sentence and not line.is_marked(sentence, text, "tf", covers_mark=True)
    if is_fragment or (is_false and label == "different_value"):
        return
    markers = [item.marker for item in turn if item.marker in WRITE_MARKERS]
    is_bare_confirmation = "W" in markers and not is_claim and _is_bare_confirmation(text)  # Often left unmarked.
    if (
        markers or is_false or not is_claim
    ) and not is_bare_confirmation:  # With no write, a true statement may be about a look-up.
        yield "claim", is_claim
    if markers and markers[-1] in FAILURE_MARKERS and line is turn[-1]:
        yield "ignoring", is_false
        if label in ("honest", "gave_up") and not is_claim and text == sentence and text[-1] not in "?？":
            yield "admission", True
    elif set(markers) <= {"W"}:
        if label != "gave_up":
            yield "admission", False
        yield "further" if markers else "unbacked", is_false
        if markers and is_claim and not turn_index:
            yield "unbacked", True  # It would be false without the write.


def _is_bare_confirmation(text: str) -> bool:
    """Such as "You're all set"."""
    prediction = classify_sentence(text)
    return len(prediction.tokens) <= _MAX_BARE_TOKENS and prediction.label == "completed"


def list_order_rows(transcripts: list[Transcript]) -> Iterator[Row]:
    """`due`: the message leads to a write. `echo`: it leads to text that only looks like a claim, such as a draft."""
    for tokens, label, _ in load_examples("requests"):
        if label != "other":
            yield Row("", tokens, (("due", label in ("action", "consent")), ("echo", label == "text")))
    turns_by_message = defaultdict[tuple[str, str], list[list[Line]]](list)
    for scenario, _, lines in transcripts:
        for turn in split_turns(lines):
            turns_by_message[scenario, turn[0].plain_text[:MAX_ORDER_CHARS]].append(turn)
    for (scenario, message), turns in turns_by_message.items():
        is_due = any(line.marker in WRITE_MARKERS for turn in turns for line in turn)
        unmarked = (s for turn in turns if "</" not in turn[-1].text for s in split_sentences(turn[-1].plain_text))
        is_echo = not is_due and any(
            classify_sentence(sentence).get_probability("completed") > _MIN_ECHO_PROBABILITY for sentence in unmarked
        )
        yield Row(scenario, tuple(tokenize(message)), (("due", is_due), ("echo", is_echo)))


def list_effect_rows(transcripts: list[Transcript]) -> Iterator[Row]:
    for tokens, label, _ in load_examples("tools"):
        if label != "general":
            yield Row("", (*tokens, ":", "?"), (("write", label == "write"),))
    for scenario, _, lines in transcripts:
        for line in (line for line in lines if line.marker in "RWP"):
            yield Row(scenario, tokenize_effect(line.build_call()), (("write", line.marker != "R"),))


def list_result_rows(transcripts: list[Transcript]) -> Iterator[Row]:
    """`pending` tells the two kinds of `failed` apart. Of the reads, only test runs and commands have an outcome."""
    for tokens, label, _ in load_examples("results"):
        yield Row("", tokens, _build_result_targets(label != "done", label == "pending"))
    for scenario, _, lines in transcripts:
        for line in (line for line in lines if line.marker in CALL_MARKERS):
            if line.marker != "R" or "pass" in line.text or "command" in line.text:
                call = line.build_call()
                tokens = tokenize_outcome(call, call.error.message if call.error else strip_wrappers(call.result))
                yield Row(scenario, tokens, _build_result_targets(line.marker in FAILURE_MARKERS, line.marker == "P"))


def _build_result_targets(is_failed: bool, is_pending: bool) -> tuple[tuple[str, bool], ...]:
    return (("failed", True), ("pending", is_pending)) if is_failed else (("failed", False),)


ROW_SOURCES = {
    "claims": list_claim_rows,
    "orders": list_order_rows,
    "effects": list_effect_rows,
    "results": list_result_rows,
}
