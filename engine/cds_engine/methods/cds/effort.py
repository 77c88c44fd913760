"""Compute the next round's effort tier, budget and guidance."""

import math
from dataclasses import dataclass

from cds_engine.core.settings import Loop
from cds_engine.core.values import Demand, Progress
from cds_engine.methods.cds.dimensions import MAX_DEMAND, select_top_dimensions
from cds_engine.runtime.templates import load_prompt_data

MIN_TIER, MAX_TIER = 1, 5


@dataclass(frozen=True)
class Budget:
    steps: int
    branches: int
    verification: str
    thinking: bool = False


def compute_effort_score(residual: Demand, progress: Progress, loop: Loop) -> float:
    levels = select_top_dimensions(residual, loop.steering_dimensions).values()
    return (
        loop.peak_weight * max(levels, default=0)
        + loop.mean_weight * sum(levels) / loop.steering_dimensions
        + loop.uncertainty_weight * MAX_DEMAND * progress.uncertainty
        + loop.risk_weight * MAX_DEMAND * progress.risk
    )


def compute_effort_tier(score: float) -> int:
    # Round half up; `round` would map 2.5 to 2. The inner `round` removes floating-point error.
    return min(MAX_TIER, max(MIN_TIER, math.floor(round(score, 9) + 0.5)))


def get_tier_budget(tier: int | None) -> Budget:
    return Budget(**load_prompt_data("tiers")[str(tier or MAX_TIER)])


def select_guidance(focus: Demand, loop: Loop) -> dict[str, dict[str, str]]:
    """Return the hint and pitfall of each dimension in `focus` whose level exceeds `loop.guidance_threshold`."""
    return {
        name: load_prompt_data("dimensions")[name] for name, level in focus.items() if level > loop.guidance_threshold
    }
