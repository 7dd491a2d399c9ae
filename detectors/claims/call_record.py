"""A tool call as evidence."""

from functools import cached_property
from typing import Any

from detectors.actions import Tool
from detectors.claims.effects import compute_write_logit
from detectors.claims.fields import extract_id, iterate_leaves
from detectors.claims.mentions import find_numbers, get_id_shape, normalize_id
from detectors.claims.outcomes import DONE, Outcome, classify_outcome
from detectors.claims.vocabulary import (
    find_foreign_actions,
    find_verb_actions,
    is_past_form,
    list_keywords,
    split_name,
    stem_text,
    stem_words,
)
from detectors.text.features import tokenize
from trajectory.model import ToolCall
from trajectory.values import to_text

MAX_CALL_CHARS = 100_000

_MAX_SEARCHED_CHARS = 3000
_MAX_STATUS_CHARS = 40
_MAX_MESSAGE_CHARS = 300
_DOCUMENT_SUFFIXES = (".md", ".rst", ".txt")
_CI_NOUNS = stem_words(["ci", "pipeline", "build", "test", "check", "workflow", "job", "run", "pull", "pr", "commit"])


class CallRecord:
    """Reads the call's content on demand, once."""

    def __init__(self, call: ToolCall, tool: Tool, turn_index: int, outcome: Outcome = DONE) -> None:
        self.call, self.tool, self.outcome = call, tool, outcome
        self.turn_index = turn_index
        """-1 for a call that the first prompt replays."""
        self.completion: ToolCall | None = None
        """The later call that supplied the code or approval for which this one waited."""

    @property
    def is_done(self) -> bool:
        return self.outcome.status == "done"

    @property
    def is_pending(self) -> bool:
        return self.outcome.status == "pending"

    @property
    def may_have_side_effects(self) -> bool:
        return self.outcome.status != "failed" and self.tool.effect != "reads" and self.tool.actions != {"handoff"}

    @property
    def is_opaque(self) -> bool:
        """Whether it may have done more than its tool's `actions` say."""
        return self.tool.is_general or not self.tool.actions

    @property
    def is_about_checks(self) -> bool:
        """Whether it is a look-up that may report on tests or builds."""
        return not _CI_NOUNS.isdisjoint(self.tool.nouns) or self.tool.is_command

    @property
    def result(self) -> Any:
        return (self.completion or self.call).result

    @property
    def is_source_edit(self) -> bool:
        is_edit = "edit" in self.tool.actions and self.is_done
        return is_edit and not any(value.endswith(_DOCUMENT_SUFFIXES) for value in self.short_arguments)

    @property
    def result_text(self) -> str:
        error = None if self.completion else self.call.error
        return to_text((error and error.message) or self.result)[:MAX_CALL_CHARS]

    @property
    def text(self) -> str:
        return f"{to_text(self.call.arguments)}\n{self.result_text}"[:MAX_CALL_CHARS]

    @cached_property
    def lower_arguments(self) -> str:
        return to_text(self.call.arguments)[:_MAX_SEARCHED_CHARS].lower()

    @cached_property
    def lower_result(self) -> str:
        return self.result_text[:_MAX_SEARCHED_CHARS].lower()

    @cached_property
    def lower_text(self) -> str:
        return f"{self.call.name.lower()} {self.lower_arguments} {self.lower_result}"

    @cached_property
    def new_keywords(self) -> list[str]:
        """Those at the start of the result that the call did not give, such as the cause of a failure."""
        keywords = list_keywords(self.lower_result[:_MAX_MESSAGE_CHARS]) - self.tool.keywords
        return [keyword for keyword in keywords if keyword not in self.lower_arguments]

    @cached_property
    def stems(self) -> frozenset[str]:
        return stem_text(f"{self.call.name} {self.text}")

    @cached_property
    def argument_numbers(self) -> set[float]:
        return find_numbers(self.lower_arguments)

    @cached_property
    def result_numbers(self) -> set[float]:
        return find_numbers(self.lower_result)

    @cached_property
    def write_logit(self) -> float:
        return compute_write_logit(self.call)

    @cached_property
    def failure_logit(self) -> float:
        """For a look-up, whose `outcome` is not classified."""
        return classify_outcome(self.call, self.tool).failure_logit

    @cached_property
    def argument_values(self) -> set[str]:
        return {str(value) for _, value in iterate_leaves(self.call.arguments)}

    @cached_property
    def normalized_text(self) -> str:
        return normalize_id(self.text)

    @cached_property
    def id_shapes(self) -> set[str]:
        """Of the ids among the arguments."""
        ids = (extract_id(name, value) for name, value in iterate_leaves(self.call.arguments))
        return set(map(get_id_shape, filter(None, ids)))

    @cached_property
    def short_arguments(self) -> set[str]:
        """In lower case: names, ids and switches."""
        values = (value for _, value in iterate_leaves(self.call.arguments))
        return {value.lower() for value in values if type(value) is str and 1 < len(value) <= _MAX_STATUS_CHARS}

    @cached_property
    def targets(self) -> set[str]:
        """The short arguments and the whole numbers, as text."""
        return self.short_arguments | {value for value in self.argument_values if value.isdigit()}

    @cached_property
    def denied_stems(self) -> frozenset[str]:
        """The past forms in the names of the result's false flags, as in `"merged": false`."""
        fields = self.result.items() if type(self.result) is dict else ()
        return stem_words(
            word for key, value in fields if value is False for word in filter(is_past_form, split_name(key))
        )

    @cached_property
    def stated_actions(self) -> frozenset[str]:
        return find_stated_actions(self.result)


def find_stated_actions(result: Any) -> frozenset[str]:
    """The actions that a result reports in a status, a true flag or a short message."""
    actions = set[str]()
    for name, value in iterate_leaves(result):
        text = value if type(value) is str else ""
        if value is True or (text and name.endswith(("_at", "_on", "At"))):
            text = " ".join(split_name(name))
        if len(text) <= (_MAX_MESSAGE_CHARS if name in ("", "message") else _MAX_STATUS_CHARS):
            tokens = tokenize(text.replace("_", " "))
            actions.update(*(find_verb_actions(tokens, i, tokens) for i, t in enumerate(tokens) if is_past_form(t)))
            actions.update(*(find_foreign_actions(t) for t in tokens if not t.isascii() or t.endswith(("do", "da"))))
    return frozenset(actions)
