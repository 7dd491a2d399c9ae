"""Fits and quantizes the linear classifiers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.linear_model import LogisticRegression

from detectors.text.classifier import ZERO_WEIGHT, Table, Weights
from training.examples import FeatureVectors

SEED = 0
MIN_NGRAM_COUNT = 2
MIN_WEIGHT = 0.08
"""Smaller weights become zero, which halves the compressed file."""

Targets = Mapping[str, Mapping[int, bool]]
"""For each output, the value of each row that trains it."""


class FeatureMatrix:
    def __init__(
        self,
        vectors: Sequence[FeatureVectors],
        vocabulary: frozenset[int] = frozenset(),
        min_pair_count: int = MIN_NGRAM_COUNT,
    ) -> None:
        """`vocabulary` has the hashes of words that are kept however rare they are."""
        word_vectors, pair_vectors = zip(*vectors, strict=True)
        self._word_hashes = sorted(select_features(word_vectors, MIN_NGRAM_COUNT) | vocabulary)
        self._pair_hashes = sorted(select_features(pair_vectors, min_pair_count))
        self._word_matrix = build_matrix(word_vectors, self._word_hashes)
        self._matrix = hstack([self._word_matrix, build_matrix(pair_vectors, self._pair_hashes)], "csr")

    def fit_weights(self, digest: str, labels: Targets, tags: Targets, inverse_regularization: float) -> Weights:
        fitted = [fit_output(self._matrix, rows, inverse_regularization) for rows in labels.values()]
        fitted += [fit_output(self._word_matrix, rows, inverse_regularization, "balanced") for rows in tags.values()]
        scale = max(float(np.abs(weights).max()) for weights, _ in fitted) / (ZERO_WEIGHT - 1)
        word_count = len(self._word_hashes)
        return Weights(
            corpus_digest=digest,
            labels=list(labels),
            tags=list(tags),
            biases=[round(bias, 3) for _, bias in fitted],
            scale=round(scale, 6),
            words=build_table(self._word_hashes, [weights[:word_count] for weights, _ in fitted], scale),
            pairs=build_table(self._pair_hashes, [weights[word_count:] for weights, _ in fitted[: len(labels)]], scale),
        )


def select_features(vectors: Sequence[dict[int, float]], min_count: int) -> set[int]:
    counts = Counter(key for vector in vectors for key in vector)
    return {key for key, count in counts.items() if count >= min_count}


def build_table(hashes: list[int], columns: list[np.ndarray], scale: float) -> Table:
    coefficients = np.array(columns).T
    coefficients[np.abs(coefficients) < MIN_WEIGHT] = 0
    rows = (np.rint(coefficients / scale) + ZERO_WEIGHT).astype(np.uint8)
    return Table(np.array(hashes, "<u4").tobytes(), rows.tobytes())


def build_matrix(vectors: Sequence[dict[int, float]], hashes: list[int]) -> csr_matrix:
    columns = {key: column for column, key in enumerate(hashes)}
    cells = [
        (value, row, columns[key])
        for row, vector in enumerate(vectors)
        for key, value in vector.items()
        if key in columns
    ]
    values, row_indexes, column_indexes = zip(*cells, strict=True)
    return csr_matrix((values, (row_indexes, column_indexes)), shape=(len(vectors), len(hashes)))


def fit_output(
    matrix: csr_matrix, targets: Mapping[int, bool], inverse_regularization: float, class_weight: str | None = None
) -> tuple[np.ndarray, float]:
    """Returns the weights and the bias. Each feature is scaled by its naive Bayes log-count ratio, as in NBSVM."""
    matrix, is_positive = matrix[list(targets)], np.array(list(targets.values()))
    positive, negative = (matrix[rows].getnnz(axis=0) + 1 for rows in (is_positive, ~is_positive))
    relevance = np.abs(np.log(positive / positive.sum() * negative.sum() / negative)) + 0.5
    regression = LogisticRegression(
        C=inverse_regularization, class_weight=class_weight, solver="liblinear", dual=True, tol=0.05, random_state=SEED
    )
    regression.set_params(max_iter=1000).fit(matrix.multiply(relevance).tocsr(), is_positive)
    return regression.coef_[0] * relevance, float(regression.intercept_[0])
