"""Combines the built-in dialects and the configured attribute names."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

import msgspec

from trajectory.assembly.answer_tools import ANSWER_TOOLS
from trajectory.assembly.context_attributes import ContextAttributeReader
from trajectory.assembly.duplicate_spans import fill_missing_fields
from trajectory.content.errors import ControlFlowMatcher
from trajectory.dialects import DIALECTS, genai
from trajectory.dialects.dialect import Dialect
from trajectory.dialects.mapped import AttributeNames, build_mapped_dialect
from trajectory.model import Step
from trajectory.otlp.attribute_paths import AttributePath, NameLookup
from trajectory.otlp.spans import Span

USER_KEYS = (
    "user.id",
    "enduser.id",
    "gen_ai.user.id",
    "langfuse.user.id",
    "mlflow.trace.user",
    "traceloop.association.properties.user_id",
    "ai.telemetry.metadata.userId",
    "mastra.metadata.userId",
    "lmnr.association.properties.user_id",
    "langsmith.metadata.user_id",
    "metadata->user_id",
)


class ReadingSettings(AttributeNames, frozen=True):
    user_attributes: tuple[str, ...] = ()
    """Attributes that hold the user's id, tried before the built-in ones."""
    answer_tools: tuple[str, ...] = ()
    """More tools whose call is the agent's reply, like `final_answer`."""
    control_flow: tuple[str, ...] = ()
    """More exception types that pause or steer a run and are not failures, like `GraphInterrupt`."""
    max_spans: Annotated[int, msgspec.Meta(ge=1)] = 50_000
    """About the number of a session's spans in memory at once. A longer trace continues in further parts."""


class Conventions:
    def __init__(self, settings: ReadingSettings, selected_attributes: Iterable[str] = ()) -> None:
        self._dialects = dialects = (build_mapped_dialect(settings), *DIALECTS)
        self._markers = frozenset(marker for dialect in dialects for marker in dialect.markers)
        self._other_markers = frozenset(
            key for dialect in dialects if dialect is not genai.DIALECT for key in dialect.markers
        )
        self._find_dialects_cached = lru_cache(maxsize=256)(self._find_dialects)
        self.max_spans = settings.max_spans
        self.selected_attributes = frozenset(selected_attributes)
        self.answer_tools = frozenset(map(str.casefold, (*ANSWER_TOOLS, *settings.answer_tools)))
        self.control_flow = ControlFlowMatcher(settings.control_flow)
        self.session = NameLookup(key for dialect in dialects for key in dialect.session_keys)
        self.user = NameLookup((*settings.user_attributes, *USER_KEYS))
        self.service = NameLookup(["service.name"])
        self.agent = NameLookup(key for dialect in dialects for key in dialect.agent_keys)
        self.version = NameLookup([*(key for dialect in dialects for key in dialect.version_keys), "service.version"])
        identity_keys = (key for dialect in dialects for key in (*dialect.session_keys, *dialect.agent_keys))
        content_keys = (key for dialect in dialects for key in (*dialect.input_keys, *dialect.output_keys))
        self.context_attributes = ContextAttributeReader((*identity_keys, *content_keys, *settings.user_attributes))
        self.inputs = tuple(AttributePath(key) for dialect in dialects for key in dialect.input_keys)
        self.outputs = tuple(AttributePath(key) for dialect in dialects for key in dialect.output_keys)
        self.event_prefixes = tuple(prefix for dialect in dialects for prefix in dialect.event_prefixes)

    def read_span(self, span: Span, dialect_names: set[str]) -> Step | None:
        """The first dialect that recognizes `span` sets the step's type, and later ones fill its missing fields.

        Adds their names to `dialect_names`.
        """
        if self._other_markers.isdisjoint(span.keys):  # Most spans.
            if (step := genai.read_span(span)) is not None:
                dialect_names.add(genai.DIALECT.name)
            return step
        step = None
        for dialect in self._find_dialects_cached(span.keys & self._markers):
            if (found := dialect.read_span(span)) is not None:
                dialect_names.add(dialect.name)
                if step is None:
                    step = found
                elif type(found) is type(step):
                    fill_missing_fields(step, found)
        return step

    def _find_dialects(self, markers: frozenset[str]) -> tuple[Dialect, ...]:
        return tuple(dialect for dialect in self._dialects if not dialect.markers.isdisjoint(markers))
