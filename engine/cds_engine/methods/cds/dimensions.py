"""The 16 dimensions of demand. Their meanings, hints and pitfalls are in `prompts/dimensions.toml`."""

import re
from collections.abc import Mapping

from cds_engine.core.values import Demand
from cds_engine.runtime.calls.json_replies import parse_clamped_number

DIMENSIONS = {
    "attention_scan": "attention",
    "calibrating_knowns_unknowns": "unknowns",
    "abstraction": "abstraction",
    "critical_thinking": "critical",
    "identify_relevant_information": "relevance",
    "knowledge_applied_science": "technical",
    "knowledge_customary": "everyday",
    "knowledge_formal_science": "formal",
    "knowledge_natural_science": "science",
    "knowledge_social_science": "society",
    "logical_reasoning": "logic",
    "mind_modelling": "minds",
    "quantitative_reasoning": "quantitative",
    "spatial_reasoning": "spatial",
    "verbal_comprehension": "reading",
    "verbal_expression": "writing",
}
"""Maps the paper's keys to the one-word labels used in the UI and in compact prompts."""

MAX_DEMAND = 5
_KEYS = {**{word: key for key, word in DIMENSIONS.items()}, **{key: key for key in DIMENSIONS}}
_NAME_AND_LEVEL = re.compile(r"\s*([A-Za-z_]+)(.*)", re.DOTALL)


def select_top_dimensions(demand: Mapping[str, float], count: int) -> Demand:
    """Return the `count` dimensions of highest demand, in descending order. Ties keep their input order."""
    return dict(sorted(demand.items(), key=lambda item: -item[1])[:count])


def parse_demand(value: object) -> Demand:
    """Parse demand from an object, or from a list such as ["logic 3"]. Unknown names are ignored."""
    pairs: list[tuple[object, object]] = list(value.items()) if isinstance(value, dict) else []
    if isinstance(value, list):
        pairs = [
            (match[1], match[2]) for item in value if isinstance(item, str) and (match := _NAME_AND_LEVEL.match(item))
        ]
    demand: Demand = {}
    for name, raw_level in pairs:
        key, level = _KEYS.get(str(name).strip().lower().replace(" ", "_")), parse_clamped_number(raw_level, MAX_DEMAND)
        if key and level is not None:
            demand.setdefault(key, level)
    return demand
