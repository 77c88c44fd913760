"""Estimates with 95% intervals. The unit is the question: its score is the proportion of correct attempts."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pstdev
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)
EFFICIENCY_TOKENS = 16_384


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate_accuracy(scores: Sequence[float]) -> Estimate:
    """Wilson's interval, which takes the largest variance that this mean allows. So repeats never narrow it."""
    question_count, mean_score = len(scores), fmean(scores)
    centre, margin = (
        mean_score + _Z**2 / (2 * question_count),
        _Z * math.sqrt(mean_score * (1 - mean_score) / question_count + _Z**2 / (4 * question_count**2)),
    )
    scale = 1 + _Z**2 / question_count
    return Estimate(mean_score, max(0, (centre - margin) / scale), min(1, (centre + margin) / scale))


def estimate_difference(differences: Sequence[float]) -> Estimate:
    """Bonett and Price's interval: one win and one loss are added, so that few questions never look certain."""
    padded = [*differences, 1, -1]
    centre, margin = fmean(padded), _Z * pstdev(padded) / math.sqrt(len(padded))
    return Estimate(fmean(differences), max(-1, centre - margin), min(1, centre + margin))


def compute_efficiency(accuracy: float, tokens: float) -> float:
    return accuracy / math.sqrt(1 + tokens / EFFICIENCY_TOKENS)
