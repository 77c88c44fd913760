"""The cost and latency of `cds` and `cds-paper` over four rounds, against a fake hosted provider.

    python -m benchmarks.hosted_cost [--chunk-tokens 300]

The fake server counts four characters as a token. It caches any prompt prefix of 1,024 tokens or more, as OpenAI does.
Both methods get the same chunks, and the same words in every field that both ask for. Each reply has the fields
that its prompt asks for, and no others. Two targets stay open until the last round.
"""

import argparse
import asyncio
import json
from collections import Counter
from os.path import commonprefix
from typing import Literal

from cds_engine import DIMENSIONS, ModelSpec, Result, Session, Settings
from tests.call_names import classify_http_call
from tests.fake_servers import Call, FakeServer, Reply, TokenCounts

PRICES = {"input": 3, "cached_input": 0.3, "output": 15}
FIRST_TOKEN_SECONDS = 0.6
INPUT_TOKENS_PER_SECOND, OUTPUT_TOKENS_PER_SECOND = 10_000, 60
MIN_CACHED_TOKENS = 1024
ROUNDS = 4

QUESTION = (
    "A staircase has 30 steps. Ada climbs 1, 2 or 3 steps at a time, never takes two 3-step strides in a row, and "
    "never lands on step 13 or step 20, which are broken. In how many different ways can she reach the top exactly?"
)
DEMAND = {"quantitative_reasoning": 4, "abstraction": 4, "logical_reasoning": 3, "attention_scan": 2}
ACTION = "Set up the recurrence by the last stride taken, and fill in the table up to the next broken step."
REMARK = "The recurrence is sound so far, but the values after the broken steps have not been computed or checked."
CRITIQUE = f"{REMARK} A slip in the table would go unnoticed, since no small case was counted by hand."
MISSING = ["the table's values beyond the broken step"]
VERIFY = ["that no two 3-step strides follow each other", "the count for a staircase of 6 steps"]
PROGRAM = """```python
from functools import cache

@cache
def ways(step, after_three):
    if step in (13, 20) or step > 30:
        return 0
    if step == 30:
        return 1
    return sum(ways(step + stride, stride == 3) for stride in (1, 2, 3) if not (after_three and stride == 3))

print(ways(0, False))
```"""
TARGET_PROGRAM = """```python
# target 2
from itertools import product

climbs = [c for n in range(2, 7) for c in product((1, 2, 3), repeat=n) if sum(c) == 6 and c != (3, 3)]
print(len(climbs) == 23)
```"""


def count_tokens(text: str) -> int:
    return len(text) // 4


def compute_expected_answer() -> str:
    ways = Counter({(0, False): 1})
    for step in (step for step in range(30) if step not in (13, 20)):
        for stride in (1, 2, 3):
            ways[step + stride, stride == 3] += ways[step, False] + ways[step, True] * (stride != 3)
    return str(ways[30, False] + ways[30, True])


class FakeProvider:
    def __init__(self, chunk_tokens: int) -> None:
        self._chunk_tokens = chunk_tokens
        self._round = 0
        self._prompts: list[str] = []

    def __call__(self, call: Call) -> Reply:
        prompt = "\n".join([call.system, *(text for _, text in call.messages)])
        prefixes = (commonprefix([prompt, earlier]) for earlier in self._prompts)  # noqa: RUF071
        shared = max(map(count_tokens, prefixes), default=0)
        self._prompts.append(prompt)
        cached = shared if shared >= MIN_CACHED_TOKENS else 0
        text = self._build_text(call)
        seconds = (
            FIRST_TOKEN_SECONDS
            + (count_tokens(prompt) - cached) / INPUT_TOKENS_PER_SECOND
            + count_tokens(text) / OUTPUT_TOKENS_PER_SECOND
        )
        return Reply(
            [text],
            initial_delay=seconds,
            usage=TokenCounts(input=count_tokens(prompt), cached=cached, output=count_tokens(text)),
        )

    def _build_text(self, call: Call) -> str:
        match part := classify_http_call(call):
            case "work":
                self._round += 1
                steps = (f"Step {self._round}.{n}: f({n}) = {n**self._round}." for n in range(self._chunk_tokens))
                chunk = " ".join(steps)[: 4 * self._chunk_tokens]
                return f"{chunk}\nFINAL ANSWER: {compute_expected_answer()}" if self._round == ROUNDS else chunk
            case "program":
                return PROGRAM
            case "target_programs":
                return TARGET_PROGRAM
        return json.dumps(self._build_fields(part, call), separators=(",", ":"))

    def _build_fields(self, part: str, call: Call) -> dict[str, object]:
        solved = self._round == ROUNDS
        residuals = {name: round(level * (1 - self._round / ROUNDS)) for name, level in DEMAND.items()}
        answer, missing, verify = (compute_expected_answer(), [], []) if solved else (None, MISSING, VERIFY)
        judgement = {"critique": CRITIQUE, "solved": solved, "uncertainty": 0.1 if solved else 0.5}
        lists = {"missing_information": missing, "verification_targets": verify}
        if part == "review":
            # The critique comes first once an answer is claimed, and is otherwise part of `next`.
            verdicts = {"checks": dict.fromkeys(("1", "2"), "passed" if solved else "open")} if self._round > 1 else {}
            next_step = {"critique": CRITIQUE, "missing": missing, "verify": verify, "action": ACTION}
            return {
                **({"critique": CRITIQUE} if solved else {}),
                **verdicts,
                "solved": solved,
                "uncertainty": judgement["uncertainty"],
                "loop": 0,
                "contradiction": 0.1,
                "left": {DIMENSIONS[name]: level for name, level in residuals.items()},
                "next": None if solved else next_step,
            }
        replies: dict[str, dict[str, object]] = {
            "open": {"kind": "problem", "demand": [f"{DIMENSIONS[d]} {n}" for d, n in DEMAND.items()]},
            "scores": {
                "scores": dict.fromkeys(DIMENSIONS, 0) | DEMAND,
                "top_dimensions": [*DEMAND],
                "top_domains": ["knowledge_formal_science", "knowledge_customary"],
                "effort_tier": 4,
                "notes": REMARK,
            },
            "steering": {
                "reflection": REMARK,
                "profile_alignment": REMARK,
                "effort_adjustment": "keep",
                "next_action": ACTION,
                "style_constraints": ["show each value of the table"],
                **lists,
            },
            "residuals": {"residuals": residuals, "notes": REMARK},
            "paper_review": {
                **judgement,
                "answer_candidate": answer,
                "loop_risk": 0,
                "contradiction_risk": 0.1,
                **lists,
            },
        }
        return replies[part]


async def solve_question(method: str, verify: Literal["auto", "off"], provider: FakeProvider) -> Result:
    with FakeServer("openai", provider) as server:
        spec = ModelSpec(id="openai/test", api_base=server.url, prices=PRICES)
        async with Session(Settings(model=spec, method=method, verify=verify), save=False) as session:
            result = await session.ask(QUESTION)
    if (result.status, result.rounds, result.short_answer) != ("solved", ROUNDS, compute_expected_answer()):
        raise SystemExit(f"{method} did not run as scripted: {result}")
    return result


async def main(chunk_tokens: int) -> None:
    arms = {"cds": ("cds", "auto"), "cds --verify off": ("cds", "off"), "cds-paper": ("cds-paper", "off")}
    results = await asyncio.gather(*(solve_question(*arm, FakeProvider(chunk_tokens)) for arm in arms.values()))
    paper = results[-1]
    print("| Method | Calls | Fresh | Cached | Output | Cost | Seconds | Evidence |\n" + "|---" * 8 + "|")
    for name, result in zip(arms, results, strict=True):
        usage = result.usage
        cost = f"${usage.cost:.4f} ({usage.cost / paper.usage.cost:.3f})"
        seconds = f"{result.seconds:.1f} ({result.seconds / paper.seconds:.3f})"
        cells = (name, usage.calls, usage.fresh_input, usage.cached_input, usage.output, cost, seconds, result.evidence)
        print("", *cells, "", sep=" | ")
    print("In brackets: the share of cds-paper's. The targets for cds are 0.5 of the cost and 0.6 of the latency.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chunk-tokens", type=int, default=300)
    asyncio.run(main(**vars(parser.parse_args())))
