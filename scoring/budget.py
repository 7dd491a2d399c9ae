"""Enforces an assignment's daily budget."""

import operator
from collections.abc import Callable
from contextlib import suppress

from scoring.providers.provider import JudgeResponse
from scoring.settings import Assignment
from storage import judge_stats
from storage.database import Database, StorageError
from storage.judge_stats import Spend

_UNBILLED_CAUSES = ("rate_limit", "unavailable", "rejected")


def _create_call_spend(cost: float | None) -> Spend:
    return Spend(calls=1, usd=cost or 0.0, unpriced_calls=int(cost is None))


class BudgetMeter:
    """Counts a request before it is sent, so that neither replicas nor a crash can exceed the limit."""

    def __init__(
        self,
        database: Database,
        assignment: Assignment,
        on_response: Callable[[str, JudgeResponse, float | None], None] | None = None,
    ) -> None:
        self._database, self._on_response = database, on_response
        self._name, self._budget = assignment.name, assignment.daily_budget
        self._day, self._reserved = 0, Spend()

    async def reserve_call(self, estimated_cost: float | None) -> bool:
        async with self._database.begin_transaction() as transaction:
            self._day, self._reserved = judge_stats.get_current_day(transaction), _create_call_spend(estimated_cost)
            limits = self._budget.calls, self._budget.usd
            return await judge_stats.add_spend(transaction, self._name, self._day, self._reserved, *limits)

    async def settle_call(self, response: JudgeResponse, cost: float | None) -> None:
        """Without a token count, as after a timeout, the reserved estimate is kept."""
        if self._on_response is not None:
            self._on_response(self._name, response, cost)
        is_refund = response.error_cause in _UNBILLED_CAUSES
        if is_refund or cost is not None or response.usage is not None:
            actual = Spend() if is_refund else _create_call_spend(cost)
            correction = Spend._make(map(operator.sub, actual, self._reserved))
            with suppress(StorageError):  # Raising would discard a billed response.
                async with self._database.begin_transaction() as transaction:
                    await judge_stats.add_spend(transaction, self._name, self._day, correction)
