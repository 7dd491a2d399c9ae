"""A session, as detectors and judges see it. Times are Unix nanoseconds, and None means not recorded."""

from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from trajectory.content.finish_reasons import FinishReason
from trajectory.feedback import Feedback
from trajectory.messages import Approval, Message, ToolDefinition, read_messages

StepGap = Literal["input", "output"]
"""The part of a step that was truncated or dropped: a prompt or arguments, a reply or a result."""

TurnGap = Literal["earlier_turns", "steps", "later_spans", "parent"]
"""What is missing before a turn, within it, after its last recorded step, or around it: a span that has not ended."""


BlindSpot = Literal["activity", "calls", "replies"]
"""What the reader cannot see: any of the agent's activity, some of its tool calls, or a turn's reply."""


class Error(msgspec.Struct):
    kind: str | None = None
    message: str | None = None


class Step(msgspec.Struct, kw_only=True, eq=False):
    """Something that the agent did, and the span that shows it."""

    trace_id: str = ""
    span_id: str = ""
    start: int = 0
    end: int = 0
    error: Error | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    within: "ToolCall | None" = None
    """The tool call in which this ran, as a sub-agent's steps do."""
    agent_run: "AgentRun | None" = None
    """The innermost agent run that contains this step."""
    gaps: frozenset[StepGap] = frozenset()

    @property
    def failed(self) -> bool:
        return self.error is not None


class AgentRun(Step, kw_only=True):
    """A span that holds an agent's steps, and is not one of them."""

    name: str | None = None
    tools: tuple[ToolDefinition, ...] | None = None
    is_parallel: bool = False
    """It, or a run that contains it, ran at the same time as a sibling run."""


class ModelCall(Step, kw_only=True, dict=True):
    call_count: ClassVar[int] = 1  # As in `ModelTotals`.
    model: str | None = None
    provider: str | None = None
    response_id: str | None = None
    instructions: Any = None
    """The system instructions as recorded, where they are apart from the messages."""
    prompt: Any = None
    """The input messages as recorded, less those of `extends`. Read them through `messages`."""
    extends: "ModelCall | None" = None
    """The earlier call whose input this call's input continues. A long one may also drop or edit its messages."""
    reply: Message | None = None
    finish_reason: FinishReason | None = None
    cache_read_tokens: int | None = None
    """Included in `input_tokens`, as are `cache_write_tokens`."""
    cache_write_tokens: int | None = None
    tools: tuple[ToolDefinition, ...] | None = None
    is_internal: bool = False
    """It ran inside a tool call, a guardrail or a retrieval, so its reply is not part of the conversation."""
    hidden_calls: Literal["offered", "possible"] | None = None
    """Its instrumentation omits the calls that the provider runs: such tools were offered, or may have been."""

    @cached_property
    def messages(self) -> list[Message] | None:
        """The messages that this call's input adds to that of `extends`, or all of them if it extends none."""
        return None if self.prompt is None else read_messages(self.prompt)


class ToolCall(Step, kw_only=True):
    name: str
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    definition: ToolDefinition | None = None
    """As the tool's own span gives it. What the model was offered is in `requested_by.tools`."""
    requested_by: ModelCall | None = None
    ran: bool = True
    """False when a model asked for the call, and neither a span nor a result shows that it ran."""
    approval: Approval | None = None
    """None if no approval is recorded. A pending or rejected call has not run, and has not failed."""
    is_hosted: bool = False
    """The model's provider ran it. It has the span id of that model call, and precedes it in `Turn.steps`."""


class Retrieval(Step, kw_only=True):
    query: str | None = None
    documents: list[str] | None = None


class Guardrail(Step, kw_only=True):
    name: str
    triggered: bool | None = None


class Handoff(Step, kw_only=True):
    """One agent passes the conversation to another."""

    from_agent: str | None = None
    to_agent: str | None = None


class Failure(msgspec.Struct, eq=False):
    """A failure where it began, however many parents repeat it."""

    trace_id: str
    span_id: str
    start: int
    name: str
    error: Error
    tool_call: ToolCall | None
    """The tool call that failed, or in which the failure happened."""
    was_retried: bool = False
    """A later span of the same name and parent succeeded, or the model call that holds it did, or a later one."""


class TurnMessage(NamedTuple):
    role: Literal["user", "agent"]
    text: str
    step: Step
    """The model call whose input or output has the message, or else the nearest step."""


class Turn(msgspec.Struct, eq=False):
    """What the user said, the agent's steps in order of start, and its answer."""

    trace_id: str
    steps: list[Step]
    input: str | None = None
    """The user's message. Several in a row are joined by blank lines."""
    output: str | None = None
    """The agent's last message."""
    paused: bool = False
    """It has no answer because the agent waits, as for an approval."""
    gaps: frozenset[TurnGap] = frozenset()
    input_parts: tuple[str, ...] = ()
    """The messages in `input`, if there are several."""

    @property
    def replies(self) -> list[TurnMessage]:
        """All of the agent's messages, including text beside a tool call. `output` is the last, if there is one."""
        calls = self._list_conversation_calls()
        replies = [TurnMessage("agent", call.reply.text, call) for call in calls if call.reply and call.reply.text]
        if self.output and not (replies and replies[-1].text == self.output):
            replies.append(TurnMessage("agent", self.output, (calls or self.steps or [Step()])[-1]))
        return replies

    @property
    def messages(self) -> list[TurnMessage]:
        """The user's and the agent's messages in order. Slower than `replies`, since it decodes every input."""
        first_step = self.steps[0] if self.steps else Step()
        messages = [TurnMessage("user", text, first_step) for text in self.input_parts or [self.input] if text]
        for call in self._list_conversation_calls()[1:]:
            new_messages = call.messages if call.extends is not None else None
            messages += [TurnMessage("user", item.text, call) for item in new_messages or () if item.is_from_user]
        indexes = {step: index for index, step in enumerate(self.steps)}
        return sorted([*messages, *self.replies], key=lambda message: indexes.get(message.step, 0))

    def _list_conversation_calls(self) -> list[ModelCall]:
        return [step for step in self.steps if type(step) is ModelCall and not step.is_internal]


class Origin(NamedTuple):
    service: str | None
    agent: str | None
    agent_version: str | None


class ContextAttributes(NamedTuple):
    """The attributes of a trace that may describe its deployment or its request. None is an id or content."""

    of_resource: dict[str, str]
    of_top_span: dict[str, str]
    of_other_spans: dict[str, str]


class ModelTotals(msgspec.Struct):
    """The sums of the `ModelCall` fields of the same names."""

    provider: str | None
    model: str | None
    call_count: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class EarlierTurns(msgspec.Struct):
    """The totals of one origin's turns in a long session, before those that were read."""

    calls: dict[str, int]
    """By tool, as are `failures`."""
    failures: dict[str, int]
    succeeded_tools: set[str]
    models: list[ModelTotals]
    cost: float
    """In US dollars. Zero unless a contract limits the cost."""
    has_missing_steps: bool
    last_step: Step | None


class TraceSummary(msgspec.Struct):
    """One trace's share of the `Session` fields of the same names."""

    origin: Origin
    attributes: dict[str, list[Any]]
    span_count: int
    start: int
    end: int
    input_tokens: int
    output_tokens: int
    context: ContextAttributes
    earlier: EarlierTurns | None = None
    """If it is set, the summary stands for all the earlier traces of its origin."""


class Session(msgspec.Struct, eq=False):
    id: str
    has_id: bool = True
    """False when no span names a session, so that a trace stands for one."""
    dialects: list[str] = []
    """The names of the dialects that read its spans."""
    scopes: list[str] = []
    """The names of the instrumentations that made its spans."""
    service: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    attributes: dict[str, list[Any]] = {}
    """The values, on any span or resource, of the attributes that the configuration names."""
    traces: dict[str, TraceSummary] = {}
    """By trace id, in order of start. The session's own service, agent and version are the first that they have."""
    spans: int = 0
    start: int = 0
    end: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    turns: list[Turn] = []
    model_calls: list[ModelCall] = []
    tool_calls: list[ToolCall] = []
    failures: list[Failure] = []
    feedback: list[Feedback] = []
    incomplete: list[str] = []
    """What is known to be missing, in words. `Step.gaps` and `Turn.gaps` say where."""
    blind_spots: set[BlindSpot] = set()
    is_housekeeping: bool = False
    """It has only health checks and MCP requests other than tool calls. It is not reported."""
    quiet: bool = True
    """False while spans still arrive, so that the last turn may not be over."""
    has_earlier_totals: bool = False
    """`list_earlier_turns` covers every turn before `turns`."""

    @property
    def has_agent_activity(self) -> bool:
        return bool(self.model_calls or self.tool_calls or self.blind_spots or self.get_last_step())

    def list_earlier_turns(self) -> list[EarlierTurns]:
        """Empty unless the session is long. `spans`, `start`, `attributes` and the tokens include these turns."""
        return [summary.earlier for summary in self.traces.values() if summary.earlier]

    def list_model_usage(self) -> list[ModelCall | ModelTotals]:
        return [*(item for totals in self.list_earlier_turns() for item in totals.models), *self.model_calls]

    def get_last_step(self) -> Step | None:
        if self.turns:
            return self.turns[-1].steps[-1]
        return next((totals.last_step for totals in reversed(self.list_earlier_turns()) if totals.last_step), None)

    def has_missing_steps(self) -> bool:
        """Whether a call may be in neither `turns` nor `list_earlier_turns`."""
        ignored_gaps = {"parent", "earlier_turns"} if self.has_earlier_totals else {"parent"}
        return any(turn.gaps - ignored_gaps for turn in self.turns) or any(
            totals.has_missing_steps for totals in self.list_earlier_turns()
        )

    def drop_content(self) -> None:
        """Frees the content and keeps what metrics count: names, times, tokens and failures."""
        self.turns = []
        for model_call in self.model_calls:
            model_call.instructions = model_call.prompt = model_call.reply = None
            vars(model_call).clear()
        for call in self.tool_calls:
            call.arguments = call.result = None
