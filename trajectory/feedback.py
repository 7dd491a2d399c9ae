"""Ratings of a session by its user, or by another evaluator."""

from collections.abc import Iterable
from typing import Literal

import msgspec

EVALUATION_EVENT = "gen_ai.evaluation.result"
DEFAULT_NAME = "user_feedback"

Outcome = Literal["negative", "positive"]


class Feedback(msgspec.Struct, kw_only=True, frozen=True):
    name: str
    time: int
    trace_id: str
    target: str = ""
    """The id of the rated span or model response, if it names one."""
    value: float | None = None
    outcome: Outcome | None = None
    """None if neither the label nor the value is on a known scale."""
    label: str | None = None
    comment: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        """A rating replaces an earlier one with the same key."""
        return self.trace_id, self.target, self.name


def select_current(ratings: Iterable[Feedback]) -> list[Feedback]:
    """Returns the latest rating for each key. One that has only a comment replaces none."""
    by_time = sorted(ratings, key=lambda rating: (rating.outcome is not None, rating.time))
    return list({rating.key: rating for rating in by_time}.values())


def get_outcome(ratings: Iterable[Feedback]) -> Outcome | None:
    """One current negative rating makes the whole negative."""
    outcomes = {rating.outcome for rating in select_current(ratings)}
    return "negative" if "negative" in outcomes else "positive" if "positive" in outcomes else None
