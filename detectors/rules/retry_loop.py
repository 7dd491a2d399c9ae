from collections.abc import Container, Iterator, Sequence
from statistics import mode

from detectors.analysis.repeats import (
    MIN_LOOP_ITERATIONS,
    Loop,
    find_loops,
    is_polling,
    is_stepping,
    report_missing_arguments,
)
from detectors.analysis.stalls import find_stalls
from detectors.analysis.tool_catalog import get_public_name
from detectors.detector import Context, cite, detector, quote
from trajectory.findings import Evidence, Finding, Unchecked
from trajectory.model import ModelCall, Session, Step, ToolCall

_MIN_CRITICAL_ITERATIONS = 5


@detector("warn", "critical")
def retry_loop(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The agent repeats itself and gets nowhere.

    Fires on three or more identical calls in a row (name and arguments, in any key order), on a cycle of up to four
    calls that comes round three times, and on three identical model calls in a row. It is `warn`, and `critical` from
    five, unless failing calls end in a success. Polling a job that is reported to be running is `warn` up to 20 calls.
    So is operating a control, such as a Next button, if each call is only acknowledged and the turn ends in an answer.

    Model calls in between do not break a run. A new question from the user does, unless the last call had failed.
    Changing results mean polling, not a loop, unless three calls in a row fail. Calls whose arguments were not
    recorded are never identical. Up to 20 calls are no loop if the user asked for them ("run it five times"), or if
    they scroll or move the cursor and return only an acknowledgement.

    Also fires, as `warn`, on four or more reworded calls to one tool that fail, find nothing or return an earlier
    result. It takes five if they are spread over several tools, or if the next call succeeds. Going through a list of
    ids, dates or items that the user or a result named is not a loop.

    Known false alarms: polling whose result never changes within the session. Name the tool in `ignore_tools`.
    """
    by_subject: dict[str, list[Loop]] = {}
    for loop in context.memoize(find_loops):
        names = sorted({get_public_name(tool, context) for tool in loop.tools})
        by_subject.setdefault(", ".join(names), []).append(loop)
    for subject, loops in by_subject.items():
        longest = max(loops, key=lambda loop: loop.iteration_count)
        summary = (
            f"{subject} was called {longest.iteration_count} times in a row with the same arguments"
            if longest.period == 1
            else f"a cycle of {longest.period} calls ({subject}) came round {longest.iteration_count} times"
        )
        evidence = [cite(call, f"{call.name}({quote(call.arguments)})") for loop in loops for call in loop.calls]
        is_critical = any(
            loop.iteration_count >= _MIN_CRITICAL_ITERATIONS
            and not (_has_recovered(loop.calls, loop.period) or is_polling(loop) or is_stepping(loop, context))
            for loop in loops
        )
        yield _build_finding(
            subject, longest.iteration_count, summary, evidence, any(call.failed for call in longest.calls), is_critical
        )
    yield from _report_stalls(by_subject, context)
    if runs := _find_model_loops(session):
        iteration_count = max(map(len, runs))
        evidence = [cite(call, "the same input as the calls beside it") for run in runs for call in run]
        summary = f"the model was called {iteration_count} times in a row with the same input"
        is_critical = any(len(run) >= _MIN_CRITICAL_ITERATIONS and not _has_recovered(run, 1) for run in runs)
        yield _build_finding("", iteration_count, summary, evidence, True, is_critical)
    yield from report_missing_arguments(context, "retry_loop")


def _report_stalls(loop_subjects: Container[str], context: Context) -> Iterator[Finding]:
    longest_runs: dict[str, list[ToolCall]] = {}
    for run in context.memoize(find_stalls):
        subject = get_public_name(mode(call.name for call in run), context)
        longest_runs[subject] = max(longest_runs.get(subject, []), run, key=len)
    for subject, run in longest_runs.items():
        if subject not in loop_subjects:
            summary = f"{len(run)} calls, most often to {subject}, returned nothing new"
            evidence = [cite(call, f"{call.name}({quote(call.arguments)})") for call in run]
            yield _build_finding(subject, len(run), summary, evidence, any(call.failed for call in run), False)


def _build_finding(
    subject: str, iteration_count: int, summary: str, evidence: list[Evidence], is_retry: bool, is_critical: bool
) -> Finding:
    return Finding(
        subject=subject,
        severity="critical" if is_critical else "warn",
        count=iteration_count,
        category="retry" if is_retry else "model_reasoning",
        layer="handling",
        summary=summary,
        evidence=evidence,
    )


def _has_recovered(calls: Sequence[Step], period: int) -> bool:
    """Whether the last round of `period` calls succeeded where the one before it failed."""
    last_round, previous_round = calls[-period:], calls[-2 * period : -period]
    has_succeeded = not any(call.failed or (type(call) is ToolCall and not call.ran) for call in last_round)
    return has_succeeded and any(call.failed for call in previous_round)


def _find_model_loops(session: Session) -> list[list[ModelCall]]:
    if sum(not call.prompt and call.extends is not None for call in session.model_calls) < MIN_LOOP_ITERATIONS - 1:
        return []
    runs: list[list[ModelCall]] = [[]]
    for turn in session.turns:
        if runs[-1] and not runs[-1][-1].failed:  # The user may ask the same thing again.
            runs.append([])
        for step in turn.steps:
            if type(step) is ToolCall:
                runs.append([])
            elif type(step) is ModelCall and runs[-1] and _is_repeated_request(runs[-1][-1], step):
                runs[-1].append(step)
            elif type(step) is ModelCall:
                runs.append([step])
    return [run for run in runs if len(run) >= MIN_LOOP_ITERATIONS and (run[0].messages or run[0].extends)]


def _is_repeated_request(earlier: ModelCall, call: ModelCall) -> bool:
    """Another answer to the same input is sampling, and another model is a fallback."""
    same_input = call.extends is earlier and not call.prompt and call.instructions == earlier.instructions
    same_answer = earlier.reply is None or call.reply is None or earlier.reply.text == call.reply.text
    return same_input and same_answer and call.model == earlier.model
