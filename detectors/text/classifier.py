"""Inference for the linear models that `training/train.py` writes."""

import math
import struct
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import xor
from pathlib import Path
from typing import NamedTuple

import msgspec

from detectors.text import features

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
ZERO_WEIGHT = 128

_WORD_CACHE_SIZE = 8192
_SENTENCE_CACHE_SIZE = 512
_LANE_ZERO = 2**31


class Table(msgspec.Struct):
    hashes: bytes
    """Sorted 32-bit feature hashes, little-endian."""
    rows: bytes
    """For each feature, a byte for each output, offset by `ZERO_WEIGHT`."""


class Weights(msgspec.Struct):
    """One logistic regression for each label and each tag, quantized to a byte a weight."""

    corpus_digest: str
    labels: list[str]
    tags: list[str]
    biases: list[float]
    scale: float
    words: Table
    """Words and character n-grams."""
    pairs: Table
    """Word pairs and patterns. They have no weights for the tags."""


class Prediction(NamedTuple):
    label: str
    confidence: float
    """The probability of `label`."""
    logits: dict[str, float]
    """By label."""
    tokens: tuple[str, ...]
    classifier: "Classifier"

    @property
    def tags(self) -> frozenset[str]:
        """The tags whose probability is above one half. Computed on demand, since few sentences need them."""
        return frozenset([tag for tag, logit in self.tag_logits.items() if logit > 0])

    @property
    def tag_logits(self) -> dict[str, float]:
        return self.classifier.predict_tags(self.tokens)

    def get_probability(self, name: str) -> float:
        return _sigmoid(self.logits[name])

    def get_share(self, *labels: str) -> float:
        """The probability that the label is one of `labels`, with the labels taken as mutually exclusive."""
        probabilities = {label: _sigmoid(logit) for label, logit in self.logits.items()}
        return sum(probabilities[label] for label in labels) / max(1, sum(probabilities.values()))


class Classifier:
    """Holds a row of weights as one integer with a 32-bit lane for each output, so that `sum` adds whole rows.

    Integer sums give the same result on every CPU, and for one sentence they are faster than an array library.
    """

    def __init__(self, weights: Weights) -> None:
        self.corpus_digest, self.labels, self.tags = weights.corpus_digest, weights.labels, weights.tags
        self._outputs = weights.labels + weights.tags
        self._biases, self._scale = weights.biases, weights.scale
        self._lanes = struct.Struct(f"<{len(self._outputs)}I")
        self._zero_lanes = _fill_lanes(_LANE_ZERO, len(self._outputs))
        self._word_hashes, self._word_rows = _unpack_hashes(weights.words), weights.words.rows
        self._zero_row, zero_pair_row = (_fill_lanes(ZERO_WEIGHT, len(names)) for names in (self._outputs, self.labels))
        pair_rows = [row for (row,) in struct.iter_unpack(f"{len(self.labels)}s", weights.pairs.rows)]
        scores = {row: (_widen_row(row) - zero_pair_row) * features.WORD_WEIGHT for row in set(pair_rows)}
        self._pair_scores = dict(zip(_unpack_hashes(weights.pairs), map(scores.get, pair_rows), strict=True))
        self._encode_word = lru_cache(_WORD_CACHE_SIZE)(self._compute_word_encoding)
        self.predict = lru_cache(_SENTENCE_CACHE_SIZE)(self._predict_sentence)
        self.predict_tokens = lru_cache(_SENTENCE_CACHE_SIZE)(self._compute_prediction)
        self.predict_tags = lru_cache(_SENTENCE_CACHE_SIZE)(self._compute_tags)

    def has_word(self, word: str) -> bool:
        """Whether the corpus contains `word`."""
        return self._find_row(features.hash_word(word)) is not None

    def score_patterns(self, tokens: tuple[str, ...], patterns: Iterable[int]) -> dict[str, float]:
        """The labels' logits, for a model that was trained with patterns. A long sentence does not dilute those."""
        total = sum(filter(None, map(self._pair_scores.get, patterns)))
        return self._compute_logits(tokens, self.labels, features.PATTERN_NORM, total)

    def _predict_sentence(self, sentence: str) -> Prediction:
        return self._compute_prediction(tuple(features.tokenize(sentence)))

    def _compute_tags(self, tokens: tuple[str, ...]) -> dict[str, float]:
        logits = self._compute_logits(tokens, self._outputs, features.compute_norm(tokens))
        return {tag: logits[tag] for tag in self.tags}

    def _compute_prediction(self, tokens: tuple[str, ...]) -> Prediction:
        logits = self._compute_logits(tokens, self.labels, features.compute_norm(tokens))
        label = max(logits, key=logits.__getitem__)
        return Prediction(label, _sigmoid(logits[label]), logits, tokens, self)

    def _compute_logits(
        self, tokens: tuple[str, ...], outputs: list[str], norm: float, total: int = 0
    ) -> dict[str, float]:
        """`outputs` is a prefix of the labels and tags."""
        scores, firsts, seconds = zip(*map(self._encode_word, (features.START, *tokens, features.END)), strict=True)
        pair_scores = filter(None, map(self._pair_scores.get, map(xor, firsts, seconds[1:])))
        total += sum(pair_scores) + sum(scores[1:-1], self._zero_lanes)
        lanes = self._lanes.unpack(total.to_bytes(self._lanes.size, "little"))
        scale = self._scale / norm
        return {
            output: (lane - _LANE_ZERO) * scale + bias
            for output, lane, bias in zip(outputs, lanes, self._biases, strict=False)
        }

    def _compute_word_encoding(self, word: str) -> tuple[int, int, int]:
        """The word's score, and its hashes as the first and as the second of a pair."""
        word_hash, (ngram_hashes, ngram_value) = features.hash_word(word), features.hash_ngrams(word)
        score = self._sum_rows([word_hash]) * features.WORD_WEIGHT + self._sum_rows(ngram_hashes) * ngram_value
        return score, features.hash_first(word), word_hash

    def _sum_rows(self, keys: Iterable[int]) -> int:
        rows = list(filter(None, map(self._find_row, keys)))
        return sum(map(_widen_row, rows)) - len(rows) * self._zero_row

    def _find_row(self, key: int) -> bytes | None:
        index, width = bisect_left(self._word_hashes, key), len(self._outputs)
        is_found = index < len(self._word_hashes) and self._word_hashes[index] == key
        return self._word_rows[index * width : (index + 1) * width] if is_found else None


def _unpack_hashes(table: Table) -> Sequence[int]:
    return array("I", struct.unpack(f"<{len(table.hashes) // 4}I", table.hashes))


def _widen_row(row: bytes) -> int:
    """UTF-32 widens each byte to a lane."""
    return int.from_bytes(row.decode("latin-1").encode("utf-32-le"), "little")


def _fill_lanes(value: int, lane_count: int) -> int:
    return sum(value << 32 * lane for lane in range(lane_count))


LOADED_CLASSIFIERS: dict[str, Classifier] = {}
"""By name. Training replaces entries, to score examples with models that have not seen them."""


def load_classifier(name: str) -> Classifier:
    if name not in LOADED_CLASSIFIERS:
        content = zlib.decompress((WEIGHTS_DIRECTORY / f"{name}.bin").read_bytes())
        LOADED_CLASSIFIERS[name] = Classifier(msgspec.msgpack.decode(content, type=Weights))
    return LOADED_CLASSIFIERS[name]


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
