"""Seeded traffic with a planted cause of an issue among decoys, or with no cause."""

import random
from datetime import UTC, datetime
from typing import NamedTuple

from collector.issues.feature_table import FeatureTable
from collector.issues.profiles import build_profile_rows
from collector.issues.prompt_digests import compute_digest
from storage.profiles import SampledSession
from trajectory.messages import ToolDefinition
from trajectory.model import ContextAttributes, ModelCall, Origin, Session, TraceSummary

CAUSES = ("version", "model", "environment", "system_prompt", "tool_definitions", "attribute")
_NAMES = "Alice Bruno Chen Dana Emeka Farah Goran Hana Ivan Jun Kofi Lena".split()
_START = 1_800_000_000
_DURATION_SECONDS = 10 * 86400
_TOOLS = [
    (ToolDefinition("find_order", "Finds an order.", None), ToolDefinition("refund", None, {"required": required}))
    for required in (["order_id", "amount"], ["order_id"])
]


class Trial(NamedTuple):
    suspects: list[str]
    """The dimension of each, strongest first. The planted attribute is `attribute`, and any other is `noise`."""
    case_count: int


def _build_session(rng, index, time, is_changed):
    """Each prompt has the date and a user's name. `is_changed` has a boolean for each of CAUSES."""
    name, date = rng.choice(_NAMES), datetime.fromtimestamp(time, UTC)
    rule = "Reassure {} that it is done." if is_changed["system_prompt"] else "Tell {} only what the tool confirms."
    prompt = f"You handle refunds for {name}. Today is {date:%A, %d %B %Y}. {rule.format(name)} Be brief."
    model = "model-b" if is_changed["model"] else "model-a"
    call = ModelCall(model=model, instructions=prompt, tools=_TOOLS[is_changed["tool_definitions"]])
    resource = {"deployment.environment.name": "canary" if is_changed["environment"] else "production"}
    attributes = {f"app.noise{count}": str(rng.randrange(count)) for count in (2, 3, 4, 5, 8, 12, 20, 500)}
    attributes["app.planted"] = "b" if is_changed["attribute"] else "a"
    origin, start = Origin("shop", "support", "1.5.0" if is_changed["version"] else "1.4.0"), int(time * 1e9)
    summary = TraceSummary(origin, {}, 1, start, start, 0, 0, ContextAttributes(resource, attributes, {}))
    return Session(str(index), **origin._asdict(), traces={"t": summary}, spans=1, start=start, model_calls=[call])


def run_trial(seed, cause, session_count=400, rate=0.3, baseline_rate=0.02, agreement=0.8):
    """`cause` is one of CAUSES, None for a constant `rate`, or `outage` for one day of `rate` late in the last release.

    Every other dimension is a decoy, which agrees with the cause in the share `agreement` of the sessions. A planted
    version or prompt is released half way, and any other cause is spread over the whole time.
    """
    rng, sessions = random.Random(f"{seed} {cause}"), []
    for index in range(session_count):
        progress = index / session_count
        is_exposed = rng.random() < 0.4 if cause in ("model", "environment", "attribute") else progress >= 0.5
        is_changed = {name: is_exposed == (name == cause or rng.random() < agreement) for name in CAUSES}
        if cause not in CAUSES:
            is_changed["version"], is_exposed = is_exposed, cause is None or 0.8 <= progress < 0.9
        [row] = build_profile_rows(_build_session(rng, index, _START + progress * _DURATION_SECONDS, is_changed))
        is_case = rng.random() < (rate if is_exposed else baseline_rate)
        sessions.append(
            SampledSession(row.session_id, row.started_at, row.agent_version, row.features, is_case, True, 1)
        )
    dimensions = [suspect.dimension for suspect in FeatureTable(sessions).select_suspects()]
    planted_key = compute_digest("app.planted")
    names = ["noise" if kind == "attribute" and key != planted_key else kind for kind, key in dimensions]
    return Trial(names, sum(session.is_case for session in sessions))
