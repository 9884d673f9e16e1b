"""Copy scikit-learn's fitted estimators into plain arrays."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from models.learn.classifier import Boosting, Forest, KernelMachine, Linear, Network
from models.learn.trees import LEAF, Trees

Ensemble = TypeVar("Ensemble", bound=Trees)
Tree = tuple[np.ndarray, ...]  # by node: is a leaf, feature, threshold, leaf value, left child, right child


def from_histogram_boosting(fitted: Any) -> Boosting:
    fields = ("is_leaf", "feature_idx", "num_threshold", "value", "left", "right")
    trees = [tuple(tree.nodes[field] for field in fields) for (tree,) in fitted._predictors]
    return _joined(Boosting, [_constant(fitted._baseline_prediction.item()), *trees])


def from_gradient_boosting(fitted: Any) -> Boosting:
    trees = [_tree(each, fitted.learning_rate * each.tree_.value[:, 0, 0]) for (each,) in fitted.estimators_]
    negative, positive = fitted.init_.class_prior_
    return _joined(Boosting, [_constant(np.log(positive / negative)), *trees])


def from_regression_forest(fitted: Any) -> Trees:
    return _joined(
        Trees, (_tree(each, each.tree_.value[:, 0, 0] / len(fitted)) for each in fitted.estimators_)
    )


def from_forest(fitted: Any) -> Forest:
    return _joined(Forest, (_tree(each, each.tree_.value[:, 0, 1]) for each in fitted.estimators_))


def from_linear(fitted: Any) -> Linear:
    return Linear(*_doubles(fitted.coef_[0], fitted.intercept_))


def from_network(fitted: Any, ramps: np.ndarray) -> Network:
    (hidden, output), (hidden_bias, bias) = fitted.coefs_, fitted.intercepts_
    return Network(
        ramps, hidden.astype(np.float32), hidden_bias.astype(np.float32), *_doubles(output[:, 0], bias)
    )


def from_support_vectors(fitted: Any) -> KernelMachine:
    points = fitted.support_vectors_.astype(np.float32)
    return KernelMachine(points, *_doubles([fitted._gamma], fitted.dual_coef_[0], fitted.intercept_))


def _doubles(*arrays: Any) -> list[np.ndarray]:
    return [np.array(array, np.float64) for array in arrays]


def _tree(estimator: Any, leaf_values: np.ndarray) -> Tree:
    tree = estimator.tree_
    left, right = tree.children_left, tree.children_right
    return left < 0, tree.feature, tree.threshold, leaf_values, left, right


def _constant(value: float) -> Tree:
    return tuple(np.array([cell]) for cell in (True, 0, 0.0, value, 0, 0))


def _joined(ensemble: type[Ensemble], trees: Iterable[Tree]) -> Ensemble:
    fields = list(zip(*trees, strict=True))
    sizes = [len(nodes) for nodes in fields[0]]
    is_leaf, feature, threshold, value, left, right = map(np.concatenate, fields)
    roots = np.cumsum(sizes) - sizes
    children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
    # Rows are float32, so a threshold that is rounded down splits them as before.
    rounded = threshold.astype(np.float32)
    rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return ensemble(
        roots.astype(np.int32),
        np.where(is_leaf, LEAF, feature).astype(np.int32),
        np.where(is_leaf, value, rounded).astype(np.float32),
        np.where(is_leaf[:, None], 0, children).astype(np.int32),
    )
