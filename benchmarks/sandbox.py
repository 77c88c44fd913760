"""The sandbox's overhead, and the share of correct programs that load and run in it.

    python -m benchmarks.sandbox HUMANEVAL LIVECODEBENCH

HUMANEVAL       openai/human-eval: data/HumanEval.jsonl.gz
LIVECODEBENCH   LiveCodeBench/submissions: O1-Mini-2024-09-12 (N=1)/Scenario.codegeneration_1_0.2_eval_all.json

The second file has no test cases, so each program that was graded correct runs on the examples in its problem.
"""

import argparse
import asyncio
import gzip
import json
import statistics
import time
from collections.abc import Awaitable
from pathlib import Path

from cds_engine.tools import Interpreter, check_sandbox, find_examples, run_examples, run_program
from cds_engine.tools.examples.types import StdinExample, ValueExample
from cds_tui.bench.programs import PRELUDE

SAMPLE_COUNT = 20


async def measure_milliseconds(awaitable: Awaitable[object]) -> float:
    start = time.perf_counter()
    await awaitable
    return (time.perf_counter() - start) * 1000


async def measure_overhead() -> None:
    samples = {"Self-test, once": [await measure_milliseconds(check_sandbox())]}

    async def add_sample(name: str, awaitable: Awaitable[object]) -> None:
        samples.setdefault(name, []).append(await measure_milliseconds(awaitable))

    for _ in range(SAMPLE_COUNT):
        with Interpreter() as interpreter:
            await add_sample("First block, not pre-started", interpreter.run("6 * 7"))
        with Interpreter() as interpreter:
            interpreter.start()
            await asyncio.sleep(0.3)  # stands for the model call that precedes a block
            await add_sample("First block, pre-started", interpreter.run("6 * 7"))
            await add_sample("Later block", interpreter.run("6 * 7"))
        await add_sample("Script", run_program("print(6 * 7)"))
    for name, values in samples.items():
        print(f"{name}: median {statistics.median(values):.1f} ms, maximum {max(values):.1f} ms")


async def run_humaneval(path: Path) -> None:
    with gzip.open(path) as lines:
        problems = [json.loads(line) for line in lines]
    pass_count = 0
    for problem in problems:
        source = f"{problem['prompt']}{problem['canonical_solution']}\n{problem['test']}\n"
        result = await run_program(f"{source}check({problem['entry_point']})")
        pass_count += result.completed
        if not result.completed:
            print(f"  {problem['task_id']}: {result.exception or result.error}")
    print(f"HumanEval: {pass_count} of {len(problems)} reference solutions pass their tests")


async def run_livecodebench(path: Path) -> None:
    problems = [problem for problem in json.loads(path.read_bytes()) if problem["graded_list"][0]]
    run_count = pass_count = 0
    for problem in problems:
        source = f"{PRELUDE}exec({problem['code_list'][0]!r})"
        examples = find_examples(f"{problem['question_content']}\n\n{problem['starter_code']}")
        report = await run_examples(source, examples)
        pass_count += report.passed is True
        if report.passed:
            run_count += 1
            continue
        # A problem can have several valid outputs, so a program that fails an example may still have run.
        results = []
        for example in examples:
            if isinstance(example, StdinExample):
                results.append(await run_program(source, example.stdin))
            elif isinstance(example, ValueExample):
                results.append(await run_program(f"{source}\n{example.call}"))
        has_run = bool(results) and not any(result.error for result in results)
        run_count += has_run
        print(f"  {problem['question_id']} ({'ran' if has_run else 'did not run'}): {report.summary[:200]}")
    print(f"LiveCodeBench: {run_count} of {len(problems)} correct programs run; {pass_count} pass every example")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("humaneval", type=Path)
    parser.add_argument("livecodebench", type=Path)
    options = parser.parse_args()
    await measure_overhead()
    await run_humaneval(options.humaneval)
    await run_livecodebench(options.livecodebench)


if __name__ == "__main__":
    asyncio.run(main())
