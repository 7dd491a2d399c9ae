"""Fits a forest of boosted trees for each rule that a model decides."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from detectors.text.forest import ABSENT, Forests, Node
from training.linear import SEED
from training.observations import Observation
from training.scenarios import BASICS

TREE_COUNTS = {"no_call": 300, "failed_call": 300}
BASIC_WEIGHT = 12


def fit_forests(observations: list[Observation], digest: str) -> Forests:
    names = sorted({name for observation in observations for name in observation.features})
    trees = {}
    for rule, tree_count in TREE_COUNTS.items():
        rows = [observation for observation in observations if observation.rule == rule]
        matrix = np.array([[row.features.get(name, ABSENT) for name in names] for row in rows], float)
        weights = [BASIC_WEIGHT if row.scenario.startswith(BASICS) else 1 for row in rows]
        model = HistGradientBoostingClassifier(
            max_iter=tree_count,
            learning_rate=0.05,
            max_leaf_nodes=24,
            l2_regularization=5,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=SEED,
        ).fit(matrix, [row.is_violation for row in rows], weights)
        # scikit-learn has no public access to these trees.
        trees[rule] = [model._baseline_prediction.item(), *(convert_node(tree.nodes) for (tree,) in model._predictors)]
    return Forests(digest, names, trees)


def convert_node(nodes: np.ndarray, index: int = 0) -> Node:
    node = nodes[index]
    if node["is_leaf"]:
        return round(float(node["value"]), 4)
    children = [convert_node(nodes, node[side]) for side in ("left", "right")]
    return [int(node["feature_idx"]), round(float(node["num_threshold"]), 4), *children]
