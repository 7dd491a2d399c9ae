"""Builds a session's profiles: for each of its agents, the models, prompts, tools and attributes that it ran with."""

from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

import msgspec
import structlog

from collector.issues.prompt_digests import compute_digest, digest_prompt, digest_tools, pack_digests
from storage.profiles import SAMPLE_KEY_COUNT, ProfileRow, build_agent_key
from trajectory.assembly.context_attributes import MAX_ATTRIBUTES
from trajectory.assembly.origins import list_origins, select_origins
from trajectory.messages import ToolDefinition
from trajectory.model import ModelCall, Origin, Session
from trajectory.system_prompt import read_system_prompt
from trajectory.values import to_name

_ENVIRONMENT_KEYS = (
    "deployment.environment.name",
    "deployment.environment",
    "langfuse.environment",
    "environment",
    "env",
)
_MAX_ROLES = 4
_MAX_MODELS = 8

log = structlog.get_logger()

DigestKind = Literal["system_prompt", "tool_definitions", "attribute", "step_attribute"]
"""A `step_attribute` is on a span that only some sessions have, so its absence says nothing."""


class Features(msgspec.Struct, array_like=True):
    """The stored form of a `Profile`. Each dict has packed digests, by the digest of a role or an attribute's key."""

    model: list[str]
    environment: str | None
    system_prompt: dict[int, bytes]
    tool_definitions: dict[int, bytes]
    attribute: dict[int, bytes]
    step_attribute: dict[int, bytes]


class Profile(NamedTuple):
    """Prompts and tools are by role, so that a sub-agent's or a router's are compared only with their like."""

    model: list[str]
    environment: str | None
    system_prompt: dict[str, str]
    tool_definitions: dict[str, tuple[ToolDefinition, ...]]
    attribute: dict[str, str]
    step_attribute: dict[str, str]


decode_features = msgspec.msgpack.Decoder(Features).decode
_encode_features = msgspec.msgpack.Encoder().encode


def build_profile_rows(session: Session) -> list[ProfileRow]:
    """Call it before `Session.drop_content`."""
    sample_key = compute_digest(session.id) % SAMPLE_KEY_COUNT
    return [
        ProfileRow(session.id, agent_key, part.start / 1e9, sample_key, part.agent_version, _try_encode_profile(part))
        for agent_key, part in split_by_agent(session).items()
    ]


def split_by_agent(session: Session) -> dict[str, Session]:
    if len(origins := list_origins(session)) <= 1:
        return {build_agent_key(session.service, session.agent): session} if origins else {}
    origins_by_key: dict[str, set[Origin]] = {}
    for origin in origins:
        origins_by_key.setdefault(build_agent_key(origin.service, origin.agent), set()).add(origin)
    return {key: select_origins(session, group.__contains__) for key, group in origins_by_key.items()}


def read_profile(session: Session) -> Profile:
    models: set[str | None] = set()
    first_calls: dict[tuple[object, ...], ModelCall] = {}
    for call in session.model_calls:
        if not call.is_internal:
            models.add(call.model)
        first_calls.setdefault((call.agent_run and call.agent_run.name, not call.tools, call.is_internal), call)
    calls = {str(role): call for role, call in islice(first_calls.items(), _MAX_ROLES)}
    attributes: dict[str, str] = {}
    step_attributes: dict[str, str] = {}
    for summary in session.traces.values():  # The first value of a key wins.
        of_resource, of_top_span, of_other_spans = summary.context
        if len(attributes) < 2 * MAX_ATTRIBUTES:
            attributes = of_resource | of_top_span | attributes
        if len(step_attributes) < MAX_ATTRIBUTES:
            step_attributes = of_other_spans | step_attributes
    environment = next(filter(None, map(attributes.get, _ENVIRONMENT_KEYS)), None)
    names = {*models, environment, session.service, session.agent, session.agent_version}  # Each is recorded already.
    return Profile(
        sorted(map(to_name, filter(None, models)))[:_MAX_MODELS],
        environment,
        {role: prompt for role, call in calls.items() if (prompt := read_system_prompt(call))},
        {role: call.tools for role, call in calls.items() if call.tools},
        {key: value for key, value in attributes.items() if value not in names or not _repeats_name(key)},
        {key: value for key, value in step_attributes.items() if value not in names or not _repeats_name(key)},
    )


def _repeats_name(key: str) -> bool:
    return key.lower().endswith(("name", "version", "model", "environment", "env"))


def _try_encode_profile(session: Session) -> bytes | None:
    """Never raises, since the session's findings must be stored regardless."""
    try:
        return _encode_profile(read_profile(session))
    except Exception:
        log.exception("a session's profile could not be read", session=session.id)
        return None


def _encode_profile(profile: Profile) -> bytes:
    features = Features(
        profile.model,
        profile.environment,
        {compute_digest(role): digest_prompt(prompt) for role, prompt in profile.system_prompt.items()},
        {compute_digest(role): digest_tools(tools) for role, tools in profile.tool_definitions.items()},
        dict(map(_digest_attribute, profile.attribute.items())),
        dict(map(_digest_attribute, profile.step_attribute.items())),
    )
    return _encode_features(features)


@lru_cache(maxsize=1024)
def _digest_attribute(item: tuple[str, str]) -> tuple[int, bytes]:
    return compute_digest(item[0]), pack_digests([compute_digest(item[1])])
