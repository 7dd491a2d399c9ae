"""Inference for the boosted decision trees that `training/forests.py` writes."""

import zlib
from typing import Any

import msgspec

from detectors.text.classifier import WEIGHTS_DIRECTORY

ABSENT = -20.0
"""The value of a feature that does not apply."""

Node = Any
"""A leaf's logit, or a feature's index, a threshold, the node up to that threshold and the node above it."""


class Forests(msgspec.Struct):
    corpus_digest: str
    feature_names: list[str]
    trees: dict[str, list[Node]]
    """By forest. The first of each is one leaf, its bias."""

    def compute_logit(self, name: str, features: dict[str, float]) -> float:
        vector, logit = [features.get(feature, ABSENT) for feature in self.feature_names], 0.0
        for node in self.trees[name]:
            while type(node) is list:
                index, threshold, low, high = node
                node = high if vector[index] > threshold else low
            logit += node
        return logit


def read_forests(name: str) -> Forests:
    return msgspec.msgpack.decode(zlib.decompress((WEIGHTS_DIRECTORY / f"{name}.bin").read_bytes()), type=Forests)
