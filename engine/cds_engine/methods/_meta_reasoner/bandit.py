"""The disjoint LinUCB contextual bandit."""

import math
from collections.abc import Sequence

type Vector = Sequence[float]


class Arm:
    """A ridge regression of reward on context. It keeps the inverse of A, which starts as the identity."""

    def __init__(self, features: int) -> None:
        self._inverse = [[float(row == column) for column in range(features)] for row in range(features)]
        self._b = [0.0] * features

    def compute_score(self, context: Vector, exploration: float) -> float:
        """Return the upper confidence bound: the expected reward plus `exploration` times its standard deviation."""
        scaled = self._multiply_by_inverse(context)
        return _compute_dot_product(self._b, scaled) + exploration * math.sqrt(_compute_dot_product(context, scaled))

    def update(self, context: Vector, reward: float) -> None:
        """A += x x' and b += reward x, the first by the Sherman-Morrison formula."""
        scaled = self._multiply_by_inverse(context)
        divisor = 1 + _compute_dot_product(context, scaled)
        self._inverse = [
            [cell - left * right / divisor for cell, right in zip(row, scaled, strict=True)]
            for row, left in zip(self._inverse, scaled, strict=True)
        ]
        self._b = [total + reward * feature for total, feature in zip(self._b, context, strict=True)]

    def _multiply_by_inverse(self, context: Vector) -> Vector:
        return [_compute_dot_product(row, context) for row in self._inverse]


def normalize_vector(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    return [part / length for part in vector]


def _compute_dot_product(first: Vector, second: Vector) -> float:
    return sum(left * right for left, right in zip(first, second, strict=True))
