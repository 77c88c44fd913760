"""Whether Meta-R1's keyword trigger finds wrong steps, and how often it fires on a thinking model's traces.

    python -m benchmarks.triggers --steps PROCESSBENCH... --traces TRACES...

PROCESSBENCH   Qwen/ProcessBench on Hugging Face: gsm8k.json, math.json
TRACES         tianyi-lab/MiP-Overthinking: a response.json of deepseekR1, under response/
"""

import argparse
import json
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cds_engine.methods._triggers import CHUNK_TOKENS, THRESHOLDS, ErrorKind, compute_keyword_rate, find_chunk_end

SEED = 0


def is_triggered(chunk: str, error_kind: ErrorKind) -> bool:
    return compute_keyword_rate(chunk, error_kind) > THRESHOLDS[error_kind]


def iterate_labelled_steps(solutions: list[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Each step and whether it is wrong. Those after the first wrong one have no label, so they are left out."""
    for solution in solutions:
        for number, step in enumerate(solution["steps"]):
            yield step, number == solution["label"]
            if number == solution["label"]:
                break


def select_triggered_steps(steps: Sequence[str]) -> dict[str, list[int]]:
    """The steps that each trigger picks. The two controls pick as many as the keywords do."""
    by_keyword = [number for number, step in enumerate(steps) if is_triggered(step, "factual")]
    count = len(by_keyword)
    return {
        "keyword": by_keyword,
        "periodic": [nth * len(steps) // count - 1 for nth in range(1, count + 1)],
        "random": random.Random(SEED).sample(range(len(steps)), count),
    }


def split_chunks(trace: str) -> Iterator[str]:
    while trace:
        end = find_chunk_end(trace, CHUNK_TOKENS) or len(trace)
        yield trace[:end]
        trace = trace[end:]


def format_proportion(count: int, total: int) -> str:
    """A percentage and the half-width of its 95% interval, taking the trials as independent."""
    if not total:
        return "n/a"
    proportion = count / total
    return f"{proportion:.1%} ± {196 * math.sqrt(proportion * (1 - proportion) / total):.1f}"


def report_steps(path: Path) -> None:
    steps, wrong = zip(*iterate_labelled_steps(json.loads(path.read_bytes())), strict=True)
    print(f"{path.name}: {len(steps)} steps, {sum(wrong)} wrong ({sum(wrong) / len(steps):.1%})")
    for name, selected in select_triggered_steps(steps).items():
        true_positive_count = sum(wrong[number] for number in selected)
        precision, recall = (
            format_proportion(true_positive_count, len(selected)),
            format_proportion(true_positive_count, sum(wrong)),
        )
        print(f"  {name:9} fires {len(selected) / len(steps):.1%}  precision {precision}  recall {recall}")


def report_traces(path: Path) -> None:
    rows = json.loads(path.read_bytes())
    traces = [text for row in rows for key, text in row.items() if key == "model_answer" or key.endswith("question)")]
    chunks = [chunk for trace in traces for chunk in split_chunks(trace)]
    print(f"{path.name}: {len(traces)} traces, {len(chunks)} chunks")
    for error_kinds in (*([error_kind] for error_kind in THRESHOLDS), list(THRESHOLDS)):
        trigger_count = sum(any(is_triggered(chunk, error_kind) for error_kind in error_kinds) for chunk in chunks)
        print(f"  {' or '.join(error_kinds):20} fires {trigger_count / len(chunks):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=Path, nargs="+", required=True, metavar="PROCESSBENCH")
    parser.add_argument("--traces", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()
    for path in arguments.steps:
        report_steps(path)
    for path in arguments.traces:
        report_traces(path)


if __name__ == "__main__":
    main()
