"""One trace as a tree of spans, and the steps, failures and tokens in it, each counted once."""

from trajectory.assembly.answer_tools import convert_answer_request, set_reply_text
from trajectory.assembly.conventions import Conventions
from trajectory.assembly.duplicate_spans import DuplicateFinder, fill_missing_fields
from trajectory.assembly.node import Node, link_parents
from trajectory.assembly.parallel_runs import find_overlapping_siblings, mark_parallel_runs
from trajectory.assembly.prompt_pool import PromptPool
from trajectory.content.errors import NON_INTERRUPTS, read_exception, read_result_error, read_span_error
from trajectory.content.tool_payloads import may_be_wrapped, unwrap_arguments, unwrap_result
from trajectory.dialects.dialect import IgnoredSpan, TurnSpan
from trajectory.dialects.logged import build_logged_call_spans
from trajectory.model import AgentRun, Error, Failure, Guardrail, ModelCall, Step, ToolCall
from trajectory.otlp.spans import Span
from trajectory.values import MAX_WRAPPERS, to_name, to_text

MAX_UNPOOLED_SPANS = 32


class SpanTree:
    def __init__(self, trace_id: str, spans: list[Span], conventions: Conventions) -> None:
        self.trace_id = trace_id
        self.failures: list[Failure] = []
        self.dialects: set[str] = set()
        self.input_tokens = self.output_tokens = 0
        self.agent_runs: list[Node] = []
        """Outermost first, excluding those of sub-agents in tool calls."""
        self.turn_spans: set[Span] = set()
        self.paused = False
        self.interrupt_text: str | None = None
        """The message of the exception with which the run stopped to wait for a person."""
        self.deferred_output = ""
        """The output with which a Pydantic AI run ends if it has deferred its tool calls."""
        self.has_tool_without_result = False
        self._conventions = conventions
        self._prompt_pool = PromptPool() if len(spans) > MAX_UNPOOLED_SPANS else None
        self.has_model_call = self._has_answer_tool = False
        nodes = list(map(Node, spans))
        self.parents_first = link_parents(nodes)
        for node in self.parents_first:
            self._read_node(node)
        logged = [] if self.has_model_call else self._read_logged_calls(nodes)
        has_overlapping_model_calls = _merge_duplicates(nodes)
        for node in reversed(self.parents_first + logged):
            self._aggregate_node(node)
        if self.failures:
            _mark_retried(self.failures, nodes)
        self.steps = [
            node
            for node in nodes
            if node.step is not None and not node.is_duplicate and type(node.step) is not AgentRun
        ]
        """The nodes that are steps, in order of start."""
        if has_overlapping_model_calls or (len(self.agent_runs) > 1 and find_overlapping_siblings(self.agent_runs)):
            mark_parallel_runs(self.parents_first + logged)
        if self._has_answer_tool:
            self.steps = _remove_answer_tools(self.steps, conventions.answer_tools)

    def _read_node(self, node: Node) -> None:
        span, parent = node.span, node.parent
        if parent is not None:
            node.root, node.outer_run_span = parent.root or parent.span, parent.outer_run_span
            node.agent_run, node.tool_call, node.is_nested = parent.agent_run, parent.tool_call, parent.is_nested
        step = self._conventions.read_span(span, self.dialects)
        if type(step) is IgnoredSpan:
            step, node.is_recognized = None, True
        node.error = read_span_error(span) or (None if step is None else step.error)
        if (node.error or span.events) and self._conventions.control_flow.matches_any(node.error, read_exception(span)):
            self._note_interrupt(read_exception(span) or node.error, step)
            node.error, node.is_error_propagated, self.paused = None, True, True
            if type(step) is ToolCall:
                node.is_recognized = True
                return  # It runs again when the agent resumes.
        if step is not None:
            step.trace_id, step.span_id, step.start, step.end = self.trace_id, span.id, span.start, span.end
            step.within, step.agent_run, step.error = node.tool_call, node.agent_run, node.error
            node.step = step
            self._register_step(node, step)

    def _note_interrupt(self, error: Error | None, step: Step | None) -> None:
        if error is not None and not NON_INTERRUPTS.search(error.kind or error.message or ""):
            self.interrupt_text = (
                repr(step.name) if type(step) is ToolCall else self.interrupt_text or error.message or ""
            )

    def _register_step(self, node: Node, step: Step) -> None:
        answer_tools = self._conventions.answer_tools
        if type(step) is ModelCall:
            self.has_model_call, step.is_internal = True, node.is_nested
            if self._prompt_pool is not None:
                step.prompt = self._prompt_pool.compact_prompt(step.prompt)
            if step.tools is None and node.parent is not None and type(run := node.parent.step) is AgentRun:
                step.tools = run.tools
            if (reply := step.reply) is not None:
                if step.finish_reason is None or reply.responses:  # A hosted call has a finish reason of its own.
                    step.finish_reason = reply.finish_reason
                if reply.requests and reply.requests[-1].name.casefold() in answer_tools:
                    convert_answer_request(step, reply, answer_tools)
        elif type(step) is AgentRun:
            self._register_agent_run(node, step)
        elif type(step) is TurnSpan:
            self._register_turn(node)
        else:
            node.is_nested = True
            if type(step) is ToolCall:
                self._has_answer_tool |= step.name.casefold() in answer_tools
                _register_tool_call(node, step)
                if step.result is None:
                    self.has_tool_without_result = True
            elif type(step) is Guardrail and step.triggered is None and node.parent is not None:
                step.triggered = _infer_triggered(node.parent.error, step)

    def _register_turn(self, node: Node) -> None:
        """Makes `node` the root of its descendants, unless it is a sub-agent's turn."""
        node.step = None
        if not node.is_nested:
            node.root, node.outer_run_span = node.span, None
            self.turn_spans.add(node.span)

    def _register_agent_run(self, node: Node, step: AgentRun) -> None:
        node.outer_run_span, node.agent_run = node.outer_run_span or node.span, step
        step.name = step.name or node.span.get_text("gen_ai.agent.name", "agent.name")
        if not node.is_nested:
            self.agent_runs.append(node)
            if "final_result" in node.span.keys and '"approvals"' in (text := node.span.get_text("final_result") or ""):
                self.deferred_output = text

    def _read_logged_calls(self, nodes: list[Node]) -> list[Node]:
        logged = [Node(span, host) for host in nodes if host.span.events for span in build_logged_call_spans(host.span)]
        for node in logged:
            self._read_node(node)
        nodes += logged
        nodes.sort(key=lambda node: node.span.start)
        return logged

    def _aggregate_node(self, node: Node) -> None:
        """Called for children before their parent, so that each failure and token is counted once."""
        step, parent = node.step, node.parent
        if step is not None and (step.input_tokens or step.output_tokens):
            if not (node.is_usage_counted or node.is_duplicate):
                self.input_tokens += step.input_tokens or 0
                self.output_tokens += step.output_tokens or 0
            node.is_usage_counted = True
        if node.error and not (node.is_error_propagated or node.is_duplicate):
            name = step.name if type(step) is ToolCall else node.span.name
            self.failures.append(
                Failure(self.trace_id, node.span.id, node.span.start, name, node.error, node.tool_call)
            )
        if node.descendant_model_call_count and type(step) is ModelCall:
            _merge_wrapper_call(node, step)
        if parent is None:
            return
        if node.is_error_propagated or node.error:
            parent.is_error_propagated = True
        if node.is_usage_counted:
            parent.is_usage_counted = True
        if type(step) is ModelCall and not node.is_duplicate:
            parent.descendant_model_call_count += 1
            parent.descendant_model_call = step
        elif node.descendant_model_call_count and type(step) is not ToolCall:
            parent.descendant_model_call_count += node.descendant_model_call_count
            parent.descendant_model_call = node.descendant_model_call


def _mark_retried(failures: list[Failure], nodes: list[Node]) -> None:
    """For spans that are not steps, such as the HTTP requests that a client library retries. `nodes` are by start."""
    last_success = {(node.span.parent_id, node.span.name): node.span.start for node in nodes if node.error is None}
    last_reply = max(
        (node.span.start for node in nodes if type(node.step) is ModelCall and not node.step.failed), default=-1
    )
    failed_nodes = {node.span.id: node for node in nodes if node.error and node.step is None}
    for failure in failures:
        if failure.tool_call is None and (node := failed_nodes.get(failure.span_id)):
            model_call = node.parent.step if node.parent else None
            is_repeated = last_success.get((node.span.parent_id, node.span.name), -1) > node.span.start
            failure.was_retried = is_repeated or (type(model_call) is ModelCall and last_reply >= model_call.start)


def _merge_duplicates(nodes: list[Node]) -> bool:
    """Returns whether any of the remaining model calls overlap in time."""
    finder = DuplicateFinder()
    for node in nodes:
        if type(step := node.step) is ModelCall:
            first: Step | None = finder.find_model_call(step)
        elif type(step) is ToolCall:
            first = finder.find_tool_call(step)
        else:
            continue
        if first is not None:
            fill_missing_fields(first, step)
            node.is_duplicate = not _is_inside(node, first)  # Otherwise `_aggregate_node` marks the outer one.
    return finder.has_overlapping_model_calls


def _is_inside(node: Node, call: Step) -> bool:
    for _ in range(MAX_WRAPPERS if type(call) is ModelCall else 0):
        if node.parent is None or node.step is call:
            break
        node = node.parent
    return node.step is call


def normalize_tool_call(call: ToolCall) -> None:
    """Removes framework wrappers from `call`, and sets `call.error` if its result reports a failure."""
    call.name, call.arguments = to_name(call.name), unwrap_arguments(call.arguments)
    if may_be_wrapped(call.result):
        result = unwrap_result(call.result)
        call.result, call.call_id = result.value, call.call_id or result.call_id
        if result.failed and call.error is None:
            call.error = Error(message=to_text(result.value))
    call.error = call.error or read_result_error(call.result)


def _register_tool_call(node: Node, call: ToolCall) -> None:
    normalize_tool_call(call)
    node.error = call.error
    outer = call.within
    if outer is not None and outer.name == call.name and _is_same_execution(outer, call):
        fill_missing_fields(outer, call)
        node.step = None  # Its failure, if any, is now the outer call's.
    else:
        node.tool_call = call


def _infer_triggered(error: Error | None, guardrail: Guardrail) -> bool | None:
    """Under OpenInference, only the parent span's `error` shows that `guardrail` stopped the run."""
    message = (error and error.message) or ""
    return True if "tripwire" in message and repr(guardrail.name) in message else None


def _is_same_execution(outer: ToolCall, inner: ToolCall) -> bool:
    """True for the client and server spans of an MCP call, and false for a recursive call."""
    return None in (outer.arguments, inner.arguments) or outer.arguments == inner.arguments


def _merge_wrapper_call(node: Node, outer: ModelCall) -> None:
    """A model call that contains others is a duplicate record of them, and often the one with the content."""
    node.is_duplicate = True
    if node.descendant_model_call_count == 1 and node.descendant_model_call is not None:
        outer.error = None if node.is_error_propagated else outer.error  # It may hold the tool calls too.
        fill_missing_fields(node.descendant_model_call, outer)


def _remove_answer_tools(steps: list[Node], answer_tools: frozenset[str]) -> list[Node]:
    kept = []
    latest: dict[ToolCall | None, ModelCall] = {}
    for node in steps:
        step = node.step
        if type(step) is ModelCall:
            latest[step.within] = step
        if type(step) is not ToolCall or step.name.casefold() not in answer_tools or step.failed:
            kept.append(node)
        elif step.within in latest:
            set_reply_text(latest[step.within], step.arguments)
    return kept
