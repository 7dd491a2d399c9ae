"""The settings of judges, bindings and the analyst."""

from collections import Counter
from typing import Annotated, Any, Literal

import msgspec
from yarl import URL

from detectors.pricing import Prices
from detectors.settings import DetectionSettings
from scoring import placeholders
from sidelong_common.settings import Duration, Secret, Settings
from storage.judge_stats import Spend
from storage.score import ANALYST
from trajectory.findings import FAILED_SCORE, Severity
from trajectory.selector import Where

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
ErrorType = Literal[
    "parameter_error", "invalid_function", "sequence_error", "result_ignored", "repeated_failure", "error_handling"
]

_PARAMETERS_BY_METRIC = {
    "tools_error": ("error_types",),
    "task_success": ("task_description", "success_criteria"),
    "goal_achievement": (),
    "answer_relevancy": (),
    "faithfulness": (),
    "custom": ("criteria", "steps", "rubric"),
}


class JudgeSettings(Settings, frozen=True):
    model: Text
    """The model's name, as the provider expects it."""
    provider: Literal["openai", "anthropic"] = "openai"
    """The protocol: OpenAI's Chat Completions, which most servers implement, or Anthropic's Messages."""
    base_url: str | None = None
    """The server's URL, by default the provider's. It ends in `/v1`, which `anthropic` also accepts without."""
    api_key: Secret | None = None
    """Required if there is no `base_url`."""
    headers: dict[str, Secret] = {}
    """Added to each request."""
    parameters: dict[str, Any] = {}
    """Merged into each request's body, such as `temperature` or `reasoning_effort`. Null removes a key."""
    max_output_tokens: Count = 4096
    """The limit on a response, including reasoning tokens."""
    max_evidence_characters: Annotated[int, msgspec.Meta(ge=2000)] = 60_000
    """The limit on the trace in a prompt. A token is about three characters."""
    mask_contacts: bool = True
    """Whether e-mail addresses and phone numbers are masked in requests."""
    timeout: Duration = Duration(60)
    """The time limit of a whole request."""
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    """The maximum number of concurrent requests per process."""
    requests_per_minute: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """The rate limit per process."""

    def __post_init__(self) -> None:
        if self.base_url is None and self.api_key is None:
            raise ValueError("give an `api_key`, or the `base_url` of a server that needs none")
        if self.base_url is not None:
            url = URL(self.base_url)
            if url.scheme not in ("http", "https") or not url.host or url.user or url.password or url.query:
                raise ValueError("base_url: expected http:// or https://, a host and a path, with no password or query")
        secrets = filter(None, (self.api_key, *self.headers.values()))
        header_texts = [*self.headers, *(secret.reveal() for secret in secrets)]
        if not all(text.isascii() and text.isprintable() for text in header_texts):
            raise ValueError("`api_key` and `headers` must each be one line of ASCII")


class RubricLevel(Settings, frozen=True):
    score: Share
    """The score of this level, from 0 to 1."""
    description: Text
    """The behaviour that earns `score`."""
    examples: tuple[str, ...] = ()
    """Examples of that behaviour."""


class MetricSettings(Settings, frozen=True):
    """A metric with its parameters, sufficient to score a session."""

    metric: Text
    """`tools_error`, `task_success`, `goal_achievement`, `answer_relevancy`, `faithfulness` or `custom`."""
    name: Annotated[str, msgspec.Meta(max_length=80)] = ""
    """The name under which scores, labels and spend are stored. By default the metric's name."""
    judge: str | None = None
    """A key of `judges`. By default the only judge, or the one named `default`."""
    threshold: Share = 0.7
    """A score below it fails."""
    error_types: tuple[ErrorType, ...] = ()
    """For `tools_error`: the errors that count. By default all."""
    task_description: str = ""
    """For `task_success`: the task. By default the user's request."""
    success_criteria: tuple[Text, ...] = ()
    """For `task_success`: criteria that each get a verdict. By default the judge infers them."""
    criteria: str = ""
    """For `custom`: what to judge."""
    steps: tuple[Text, ...] = ()
    """For `custom`: checks that the judge makes in order."""
    rubric: tuple[RubricLevel, ...] = ()
    """For `custom`: the score levels."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "metric", self.metric.lower())
        msgspec.structs.force_setattr(self, "name", self.name or self.metric)
        if self.metric == "tool_correctness":
            raise ValueError(
                "tool_correctness compares calls with a reference, which live traffic does not have. "
                "Put `expected_tools` in a golden case, or bind tools_error, which needs no reference"
            )
        if self.metric not in _PARAMETERS_BY_METRIC:
            raise ValueError(f"there is no metric {self.metric!r}; there are {', '.join(_PARAMETERS_BY_METRIC)}")
        for metric, keys in _PARAMETERS_BY_METRIC.items():
            if metric != self.metric and (invalid_keys := [key for key in keys if getattr(self, key)]):
                raise ValueError(f"`{invalid_keys[0]}` is a parameter of {metric}, not of {self.metric}")
        if self.metric == "custom" and not (self.criteria.strip() or self.steps or self.rubric):
            raise ValueError("a custom metric needs `criteria`, `steps` or a `rubric`")
        self.find_placeholders()

    def find_placeholders(self) -> set[str]:
        """Raises ValueError."""
        rubric_texts = [text for level in self.rubric for text in (level.description, *level.examples)]
        texts = [self.task_description, *self.success_criteria, self.criteria, *self.steps, *rubric_texts]
        return {name for text in texts for name in placeholders.parse_names(text)}

    def find_attribute_keys(self) -> set[str]:
        """Return the span attributes that placeholders refer to, which the reader must retain."""
        return {
            name.removeprefix("attributes.") for name in self.find_placeholders() if not placeholders.is_built_in(name)
        }


class Budget(Settings, frozen=True):
    calls: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """The maximum number of judge requests per UTC day."""
    usd: Annotated[float, msgspec.Meta(ge=0)] | None = None
    """The maximum cost in US dollars per UTC day. It requires the model's price."""

    def __post_init__(self) -> None:
        if self.calls is None and self.usd is None:
            raise ValueError("give `calls`, `usd` or both")

    def compute_used_ratio(self, spend: Spend) -> float:
        pairs = ((spend.calls, self.calls), (spend.usd, self.usd))
        return max(used / limit if limit else 1 + used for used, limit in pairs if limit is not None)


_DEFAULT_BUDGET = Budget(calls=1000)


class Binding(MetricSettings, frozen=True):
    where: Where = Where()
    """Selects the sessions to score. By default all."""
    sample: Share = 1.0
    """The fraction of sessions to score, chosen by session id. A lower value selects a subset of a higher one."""
    level: Literal["session", "trace"] = "session"
    """Whether each session or each trace gets a score."""
    turn_spans: tuple[Text, ...] = ()
    """With `level: trace`: globs of span names. Each outermost match is a target instead of its trace."""
    daily_budget: Budget = _DEFAULT_BUDGET
    """Scores beyond it are skipped."""
    severity: Severity | None = None
    """The severity of the finding that a failed score raises. Without it, no finding is raised."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turn_spans and self.level != "trace":
            raise ValueError("`turn_spans` divides traces, so it needs `level: trace`")


class AnalystSettings(Settings, frozen=True):
    enabled: bool = False
    """Whether a judge analyses the root cause of sessions that a detector flagged."""
    judge: str | None = None
    """A key of `judges`. By default the only judge, or the one named `default`."""
    min_severity: Severity = "warn"
    """A session is analysed if it has a finding of at least this severity."""
    where: Where = Where()
    """Selects the sessions to analyse. By default all."""
    sample: Share = 1.0
    """The fraction of sessions to analyse, chosen by session id."""
    daily_budget: Budget = _DEFAULT_BUDGET
    """Analyses beyond it are skipped."""

    @property
    def name(self) -> str:
        return ANALYST


Assignment = Binding | AnalystSettings
"""A configured source of judge requests."""


class AutomaticSettings(Settings, frozen=True):
    """What `serve` runs on each session. Commands ignore these settings."""

    detectors: bool = True
    """Whether `serve` runs the detectors. If not, it reports each as unchecked."""
    bindings: bool = True
    """Whether `serve` runs the bindings. `backfill` and `calibrate` always do."""


class ScoringSettings(DetectionSettings, frozen=True):
    """Top-level configuration keys."""

    judges: dict[str, JudgeSettings] = {}
    """The judge models, by name."""
    bindings: tuple[Binding, ...] = ()
    """Which metrics score which sessions."""
    analyst: AnalystSettings = AnalystSettings()
    """Root cause analysis of flagged sessions."""
    automatic: AutomaticSettings = AutomaticSettings()
    """What `serve` runs on each session."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, count in Counter([ANALYST, *(binding.name for binding in self.bindings)]).items():
            if count > 1:
                raise ValueError(f"bindings: the name {name} is taken; give each its own `name`")
        for assignment in self.list_assignments():
            try:
                self._validate_assignment(assignment)
            except ValueError as error:
                location = ANALYST if assignment is self.analyst else f"bindings: {assignment.name}"
                raise ValueError(f"{location}: {error}") from None

    def _validate_assignment(self, assignment: Assignment) -> None:
        judge, budget = self.judges[self.resolve_judge_name(assignment.judge)], assignment.daily_budget
        if assignment.where.finding in (FAILED_SCORE, [FAILED_SCORE]):
            raise ValueError("`where` sees only the findings of detectors, so that no score triggers a judge")
        if budget.usd is not None and Prices(self.prices).compute_cost(judge.model, judge.provider, 1, 1) is None:
            raise ValueError(f"a budget in usd needs the price of {judge.model}; add it to `prices`")

    def resolve_judge_name(self, requested_name: str | None) -> str:
        """If `requested_name` is None, return the only judge's name or `default`. Raises ValueError."""
        name = requested_name or (next(iter(self.judges)) if len(self.judges) == 1 else "default")
        if name not in self.judges:
            hint = f"there are {', '.join(self.judges)}" if self.judges else "add one to `judges`"
            raise ValueError(f"there is no judge called {name}; {hint}")
        return name

    def list_assignments(self) -> list[Assignment]:
        return [*self.bindings, *([self.analyst] if self.analyst.enabled else [])]

    def list_automatic_assignments(self) -> list[Assignment]:
        assignments = self.list_assignments()
        return [assignment for assignment in assignments if self.automatic.bindings or assignment is self.analyst]

    def list_selected_attributes(self) -> set[str]:
        selected = {key for assignment in self.list_assignments() for key in assignment.where.list_attribute_keys()}
        return (
            super()
            .list_selected_attributes()
            .union(selected, *(binding.find_attribute_keys() for binding in self.bindings))
        )
