"""Turns the profiles of sampled sessions into candidates, and computes each one's rates."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import attrgetter, or_
from typing import Any, Literal, NamedTuple, get_args

from collector.issues.association import AssociationTest, Candidate
from collector.issues.profiles import DigestKind, decode_features
from collector.issues.prompt_digests import unpack_digests
from storage.profiles import SampledSession

Kind = Literal["version", "system_prompt", "tool_definitions", "model", "environment", "attribute", "step_attribute"]
"""In the order in which equally strong suspects are listed."""

MAX_ATTRIBUTE_VALUES = 50


class Dimension(NamedTuple):
    kind: Kind
    key: int = 0
    """The digest of a role or of an attribute's key."""


class Rate(NamedTuple):
    affected_count: float
    session_count: float


class FeatureTable:
    """A set of sessions is an integer with one bit for each of `sessions`."""

    def __init__(self, sessions: list[SampledSession]) -> None:
        self.sessions = sorted(sessions, key=attrgetter("started_at"))
        self.cases = self._group_sessions("is_case").get(True, 0)
        self._weights = self._group_sessions("weight")
        self._sessions_by_value: dict[Dimension, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))
        self._sessions_by_value[Dimension("version")].update(self._group_sessions("agent_version"))
        self._populations = {Dimension("version"): (1 << len(sessions)) - 1}
        self._add_features()

    def _group_sessions(self, field: str) -> dict[Any, int]:
        groups: dict[Any, int] = defaultdict(int)
        for index, value in enumerate(map(attrgetter(field), self.sessions)):
            groups[value] |= 1 << index
        return groups

    def _add_features(self) -> None:
        recorded = 0
        packed: dict[DigestKind, dict[tuple[int, bytes], int]] = {
            kind: defaultdict(int) for kind in get_args(DigestKind)
        }
        models, environments = (self._sessions_by_value[Dimension(kind)] for kind in ("model", "environment"))
        for data, group in self._group_sessions("features").items():
            if data is not None:
                features, recorded = decode_features(data), recorded | group
                environments[features.environment] |= group
                for model in features.model:
                    models[model] |= group
                for kind, groups in packed.items():
                    for item in getattr(features, kind).items():
                        groups[item] |= group
        self._populations |= {Dimension("model"): reduce(or_, models.values(), 0), Dimension("environment"): recorded}
        for kind, groups in packed.items():
            groups_by_key: dict[int, dict[bytes, int]] = defaultdict(dict)
            for (key, digests), group in groups.items():
                groups_by_key[key][digests] = group
            for key, key_groups in groups_by_key.items():
                if not (kind.endswith("attribute") and len(key_groups) > MAX_ATTRIBUTE_VALUES):
                    holders = reduce(or_, key_groups.values())
                    self._populations[Dimension(kind, key)] = recorded if kind == "attribute" else holders
                    self._sessions_by_value[Dimension(kind, key)] = _group_by_digest(key_groups, holders)

    def select_suspects(self) -> list[Candidate[Hashable]]:
        """A candidate's `dimension` is a `Dimension`, and its `label` a name or a digest."""
        sample = self._group_sessions("is_random").get(True, 0)
        test = AssociationTest(self.cases, sample, [session.started_at for session in self.sessions])
        return test.select_suspects(self._list_candidates())

    def _list_candidates(self) -> Iterator[Candidate[Hashable]]:
        for dimension in sorted(self._populations, key=lambda item: (get_args(Kind).index(item.kind), item.key)):
            population, labels = self._populations[dimension], dict[int, Hashable]()
            for value, group in self._sessions_by_value[dimension].items():
                if value is not None and group.bit_count() > 1:
                    labels.setdefault(group, value)
                    if dimension.kind in ("system_prompt", "tool_definitions"):  # A removal is a change too.
                        labels.setdefault(population & ~group, value)
            yield from (
                Candidate(value, dimension.kind, dimension, group, population) for group, value in labels.items()
            )

    def get_sessions(self, dimension: Dimension, value: Hashable) -> int:
        return self._sessions_by_value[dimension].get(value, 0)

    def find_common_value(self, dimension: Dimension, group: int) -> Hashable:
        """The value that all of `group` have, or None."""
        values = self._sessions_by_value[dimension].items()
        return next((value for value, sessions in values if sessions & group == group), None)

    def compute_rate(self, group: int) -> Rate:
        return Rate(
            *(
                sum(weight * (subset & sessions).bit_count() for weight, sessions in self._weights.items())
                for subset in (group & self.cases, group)
            )
        )

    def list_latest_ids(self, group: int, limit: int) -> list[str]:
        session_ids: list[str] = []
        while group and len(session_ids) < limit:
            index = group.bit_length() - 1
            session_ids.append(self.sessions[index].session_id)
            group ^= 1 << index
        return session_ids


def _group_by_digest(groups: dict[bytes, int], holders: int) -> dict[Hashable, int]:
    """Visits only the digests by which each set differs from the first, since prompts share most of them."""
    reference = set(unpack_digests(next(iter(groups))))
    sessions_by_digest: dict[Hashable, int] = defaultdict(int, dict.fromkeys(reference, holders))
    for digests, group in groups.items():
        for digest in reference.symmetric_difference(unpack_digests(digests)):
            sessions_by_digest[digest] ^= group
    return sessions_by_digest
