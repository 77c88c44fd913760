"""Meta-R1's chunk boundaries, and the keyword rates that trigger a check."""

import re
from typing import Literal

from cds_engine.answers import UNSPACED, find_code_blocks
from cds_engine.core.usage import CHARACTERS_PER_TOKEN, estimate_tokens
from cds_engine.runtime.templates import load_prompt_data

ErrorKind = Literal["factual", "thinking"]

THRESHOLDS: dict[ErrorKind, float] = {"factual": 0.006, "thinking": 0.003}
PERIOD = 5
CHUNK_TOKENS = 512


def compute_keyword_rate(chunk: str, error_kind: ErrorKind) -> float:
    """Return the number of whole-word keyword matches per token of `chunk`."""
    keywords = "|".join(map(re.escape, load_prompt_data("meta-r1/keywords")[error_kind]))
    matches = (
        re.findall(rf"(?<![^\W{UNSPACED}])(?:{keywords})(?![^\W{UNSPACED}])", chunk, re.IGNORECASE) if keywords else []
    )
    return len(matches) / max(1, estimate_tokens(chunk))


def find_chunk_end(text: str, tokens: int) -> int | None:
    """Return the offset of the first paragraph end after `tokens` tokens and outside a code block, or None."""
    start = tokens * CHARACTERS_PER_TOKEN
    if text.find("\n\n", start) < 0:
        return None
    blocks = find_code_blocks(text)
    for separator in re.compile("\n\n").finditer(text, start):
        if not any(block.start <= separator.start() < block.end - block.is_closed for block in blocks):
            return separator.end()
    return None
