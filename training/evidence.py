"""Trains the classifiers that learn from the training sessions, and then the forests that weigh their scores.

A forest must see the scores as they are for new text. So each fold's features come from classifiers of the other folds.
"""

import zlib
from collections.abc import Iterator

import msgspec

from detectors.claims.patterns import hash_patterns, score_text
from detectors.text.classifier import LOADED_CLASSIFIERS, Classifier, Weights
from training.examples import extract_features
from training.forests import fit_forests
from training.linear import MIN_NGRAM_COUNT, FeatureMatrix
from training.observations import Observation, list_observations
from training.scenarios import Transcript, compute_sessions_digest, load_transcripts
from training.session_examples import ROW_SOURCES
from training.variations import vary_transcripts

FOLD_COUNT = 4
MIN_PATTERN_COUNT = 8
"""Rarer pairs and patterns are two thirds of them, and each takes 150 bytes of the server's memory."""


def train_evidence_models() -> Iterator[tuple[str, msgspec.Struct]]:
    transcripts, digest = load_transcripts(), compute_sessions_digest()
    weights = {name: train_folds(name, transcripts, digest) for name in ROW_SOURCES}
    yield from ((name, by_fold[FOLD_COUNT]) for name, by_fold in weights.items())
    yield "evidence", fit_forests(observe_folds(vary_transcripts(transcripts), weights), digest)


def get_fold(scenario: str) -> int | None:
    return zlib.crc32(scenario.encode()) % FOLD_COUNT if scenario else None


def train_folds(name: str, transcripts: list[Transcript], digest: str) -> list[Weights]:
    """The weights without each fold, and last those of all the rows."""
    rows = [row for row in dict.fromkeys(ROW_SOURCES[name](transcripts)) if row.targets and row.tokens]
    has_patterns = name == "claims"
    vectors = [extract_features(row.tokens, [*hash_patterns(row.tokens)] if has_patterns else ()) for row in rows]
    matrix = FeatureMatrix(vectors, min_pair_count=MIN_PATTERN_COUNT if has_patterns else MIN_NGRAM_COUNT)
    weights = []
    for fold in range(FOLD_COUNT + 1):
        targets: dict[str, dict[int, bool]] = {}
        for index, row in enumerate(rows):
            for output, value in row.targets if get_fold(row.scenario) != fold else ():
                targets.setdefault(output, {})[index] = value
        weights.append(matrix.fit_weights(digest, targets, {}, 3 if has_patterns else 6))
    return weights


def observe_folds(transcripts: list[Transcript], weights: dict[str, list[Weights]]) -> list[Observation]:
    observations = []
    for fold in range(FOLD_COUNT):
        select_fold(weights, fold)
        observations += list_observations([t for t in transcripts if get_fold(t.scenario) == fold])
    return observations


def select_fold(weights: dict[str, list[Weights]], fold: int) -> None:
    LOADED_CLASSIFIERS.update({name: Classifier(by_fold[fold]) for name, by_fold in weights.items()})
    score_text.cache_clear()
