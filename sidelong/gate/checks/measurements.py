"""The cost, latency and component versions of an attempt."""

import hashlib
from typing import Any

import msgspec

from detectors.pricing import Prices
from scoring import transcript
from sidelong.gate.results import Versions
from trajectory.model import Session
from trajectory.values import to_text

PROMPT_VERSION_ATTRIBUTES = (
    "gen_ai.prompt.version",
    "prompt.version",
    "llm.prompt_template.version",
    "langfuse.observation.prompt.version",
)


def compute_cost(session: Session, prices: Prices) -> float | None:
    """Returns None unless every call has a price, because a partial sum would look like a saving."""
    costs = [
        prices.compute_cost(
            *(call.model, call.provider, call.input_tokens, call.output_tokens),
            cache_read_tokens=call.cache_read_tokens,
            cache_write_tokens=call.cache_write_tokens,
        )
        for call in session.model_calls
        if not call.failed or call.input_tokens
    ]
    return sum(filter(None, costs)) if costs and None not in costs else None


def compute_latency(session: Session) -> float | None:
    """Sums the durations of the turns in seconds, excluding the time between turns."""
    turns = [[step for step in turn.steps if 0 < step.start <= step.end] for turn in session.turns]
    if not all(turns):
        return None
    return sum(max(step.end for step in steps) - min(step.start for step in steps) for steps in turns) / 1e9


def read_versions(session: Session) -> Versions:
    """Uses a digest of the content if the trace declares no version."""
    context_fields = {line.kind: line.fields for line in transcript.build_context_lines(session)}
    declared = [to_text(value) for key in PROMPT_VERSION_ATTRIBUTES for value in session.attributes.get(key, ())]
    tools = sorted(context_fields.get("tools", {}).get("definitions", ()), key=lambda definition: definition["name"])
    return Versions(
        agent_version=[session.agent_version] if session.agent_version else [],
        prompt_version=declared
        or ([_compute_digest(context_fields["instructions"])] if "instructions" in context_fields else []),
        model=sorted({call.model for call in session.model_calls if call.model}),
        tool_schema=[_compute_digest(tools)] if tools else [],
    )


def _compute_digest(value: Any) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted", enc_hook=str), digest_size=4).hexdigest()
