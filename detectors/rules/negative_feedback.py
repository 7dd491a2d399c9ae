from collections.abc import Iterator

from detectors.detector import Context, cite, detector, quote
from trajectory.feedback import Feedback, select_current
from trajectory.findings import Finding
from trajectory.model import ModelCall, Session, Step


@detector("warn")
def negative_feedback(session: Session, context: Context) -> Iterator[Finding]:
    """The user, or another evaluator, rated the session negatively.

    Fires on [feedback](feedback.md) with a value under 0.5, or a label such as `thumbs_down`. The subject is the
    feedback's name. A later rating of the same turn replaces an earlier one.

    Known false alarms: an evaluator's score on which low is good, such as toxicity, sent without a `pass` label.
    """
    for rating in select_current(session.feedback) if session.feedback else ():
        if rating.outcome == "negative" and not (context.scope and rating.trace_id in context.scope.window.foreign_ids):
            if context.scope:  # The rated step may be in an earlier window than the rating.
                context.scope.untrimmed_subjects.add(("negative_feedback", rating.name))
            note = " ".join(["rated", *map(quote, (part for part in (rating.value, rating.label) if part is not None))])
            yield Finding(
                subject=rating.name,
                severity="warn",
                summary=f"{rating.name} is negative",
                evidence=[
                    cite(
                        _find_rated_step(session, rating),
                        f"{note}: {quote(rating.comment)}" if rating.comment else note,
                    )
                ],
            )


def _find_rated_step(session: Session, rating: Feedback) -> Step:
    """The step that `rating` names, else the last one before it: of its trace if that has any, else of the session."""
    steps = [step for turn in session.turns for step in turn.steps]
    for step in steps if rating.target else ():
        if rating.target == step.span_id or (type(step) is ModelCall and rating.target == step.response_id):
            return step
    steps = [step for step in steps if step.trace_id == rating.trace_id] or steps
    earlier_steps = [step for step in steps if step.start <= rating.time] or steps
    return earlier_steps[-1] if earlier_steps else Step(trace_id=rating.trace_id)
