"""What a reply can draw on: the instructions, messages, calls and results that precede it."""

import re
from collections import deque
from collections.abc import Callable, Collection
from typing import Any

from detectors.analysis.calls import ResultTexts
from detectors.analysis.masking import get_account_mask_kind
from detectors.analysis.numbers import contains_number, find_numbers
from detectors.claims.seen_values import SeenValues
from trajectory.masks import MASK
from trajectory.model import ModelCall, Retrieval, Step, ToolCall, Turn
from trajectory.values import TRUNCATION_MARK, is_known, to_text

_RECENT_TURN_COUNT = 10
_MAX_RESULT_CHARS = 100_000
_MEDIA = re.compile(r'"type": ?"(?:image|input_image|image_url|blob|uri|file|input_file|document|audio|input_audio)"')


class RecentResults:
    """The text of the latest turns' requests and results. It clears most values without a full search of `Sources`."""

    def __init__(self, result_texts: ResultTexts) -> None:
        self._result_texts = result_texts
        self._turns: deque[Turn] = deque(maxlen=_RECENT_TURN_COUNT)
        self.add_turn = self._turns.appendleft

    def remove_quoted(self, values: Collection[str]) -> Collection[str]:
        """Returns the `values` that occur in no recent turn."""
        for turn in self._turns if values else ():
            for step in reversed(turn.steps):
                if type(step) is ToolCall:
                    text = self._result_texts[step][:_MAX_RESULT_CHARS]
                    if not (values := [value for value in values if value not in text]):
                        break
            if not (values := [value for value in values if value not in (turn.input or "")]):
                break
        return values


class Sources:
    """Grows turn by turn. Content is converted on demand, and once."""

    def __init__(self) -> None:
        self.is_complete = True
        """False once an input or a result is missing."""
        self.seen = SeenValues()
        self._values: list[Any] = []
        self._texts: list[str] = []
        self._scanned_count = 0
        self._numbers: list[float] = []
        self._tool_list_ids: set[int] = set()

    def add_turn(self, turn: Turn) -> None:
        self.is_complete &= not may_lack_sources(turn)
        self._add_value(turn.input)
        for step in turn.steps:
            self._add_step(step)

    def list_texts(self) -> list[str]:
        self._texts += map(to_text, self._values[len(self._texts) :])
        return self._texts

    def has_opaque_content(self) -> bool:
        """Whether the model saw something that was truncated here, or an image or a file."""
        return any(TRUNCATION_MARK in text or _MEDIA.search(text) for text in self.list_texts())

    def has_masked_secret(self) -> bool:
        """Masking depends on a value's label, so a reply may quote unmasked what is masked in a source."""
        masks = (mask[0] for text in self.list_texts() for mask in MASK.finditer(text))
        return any(get_account_mask_kind(mask) is None for mask in masks)

    def has_literal(self, value: str) -> bool:
        """The fast path of the other searches."""
        return any(_contains_whole_number(source, value) for source in reversed(self.list_texts()))

    def has_number(self, text: str) -> bool:
        """Whether a source has the number in `text`, rounded or in another unit."""
        texts = self.list_texts()
        if new_texts := texts[self._scanned_count :]:
            self._numbers = sorted({*self._numbers, *find_numbers(new_texts)})
            self._scanned_count = len(texts)
        return contains_number(self._numbers, text)

    def _add_step(self, step: Step) -> None:
        if type(step) is ModelCall:
            self.is_complete &= step.is_internal or (step.prompt is not None and "input" not in step.gaps)
        elif type(step) is ToolCall:
            self.is_complete &= "output" not in step.gaps and (step.failed or not step.ran or is_known(step.result))
            self._add_value(step.arguments)
        elif type(step) is Retrieval:
            self.is_complete &= "output" not in step.gaps and (step.failed or step.documents is not None)
        add_shown_values(step, self._add_value, self._tool_list_ids)

    def _add_value(self, value: Any) -> None:
        if value is not None:
            self._values.append(value)
            self.seen.add(value)


def add_shown_values(step: Step, add_value: Callable[[Any], None], tool_list_ids: set[int]) -> None:
    """Calls `add_value` with what `step` newly shows the model. `tool_list_ids` records the tool lists shown so far."""
    if type(step) is ModelCall:
        add_value(step.prompt)
        if step.extends is None or step.instructions is not step.extends.instructions:
            add_value(step.instructions)
        if id(step.tools) not in tool_list_ids:
            tool_list_ids.add(id(step.tools))
            add_value(step.tools)
    elif type(step) is ToolCall:
        if step.error is not None:
            add_value(step.error.message)
        add_value(step.result)
    elif type(step) is Retrieval:
        add_value(step.documents)


def may_lack_sources(turn: Turn) -> bool:
    """Earlier turns are no loss if the application sends the history: the model then sees only what a prompt has."""
    if "earlier_turns" not in turn.gaps or "steps" in turn.gaps:
        return "steps" in turn.gaps
    first_call = next((step for step in turn.steps if type(step) is ModelCall), None)
    messages = (first_call.messages if first_call else None) or ()
    return not any(message.role == "assistant" for message in messages)


def _contains_whole_number(source: str, number: str) -> bool:
    """It examines only the first occurrence."""
    start = source.find(number)
    end = start + len(number)
    return start >= 0 and not (source[start - 1 : start].isdigit() or source[end : end + 1].isdigit())
