import asyncio
import json
import re

import pytest
from click.testing import CliRunner

from cds_engine import ModelPool, Settings, load_session
from cds_tui.bench.question import Question
from cds_tui.bench.runner import MAX_CONSECUTIVE_ERRORS, Benchmark, BenchRun, sample_questions
from cds_tui.bench.storage import lock_output_directory, read_grade, read_manifest
from cds_tui.cli import main
from tests.call_names import classify_http_call
from tests.fake_servers import FakeServer, Reply
from tests.scripted import Gate, Script, ScriptedModel, build_review_reply, build_unsolved_review
from tests.tools.fault_injection import break_sandbox

QUESTION = Question("q", "What is 6 times 7?", "42")


def answer_doubling(call):
    """Return the correct answer, except for multiples of four."""
    if (name := classify_http_call(call)) not in ("work", "attempt", "program", "untemplated"):
        return Script().take_reply(name)
    number = int(re.findall(r"Double (\d+)", str(call.messages))[-1])
    if name == "program":
        return f"```python\nprint(2 * {number} + ({number} % 4 == 0))\n```"
    return f"FINAL ANSWER: {2 * number + (number % 4 == 0)}"


@pytest.fixture
def server():
    with FakeServer("openai", answer_doubling) as running:
        yield running


@pytest.fixture
def questions_path(tmp_path):
    rows = [{"id": f"../Set/{n}", "question": f"Double {n}.", "answer": 2 * n, "level": n % 2} for n in range(1, 13)]
    (tmp_path / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "sums.jsonl"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_bench(server, questions_path, output_directory):
    def run(*options):
        default_options = [
            "--model",
            "openai/test",
            "--api-base",
            server.url,
            "--method",
            "direct",
            "--out",
            str(output_directory),
            "--json",
        ]
        arguments = ["bench", "run", str(questions_path), *default_options, *options]
        return CliRunner().invoke(main, arguments, env={"CDS_RETRIES": "0"}, catch_exceptions=False)

    return run


def parse_score(result, method="direct"):
    counts = json.loads(result.stdout)[method]
    return counts["correct"], counts["total"], counts["errors"]


def test_each_attempt_is_graded_and_is_a_session_under_out(run_bench, output_directory, home):
    result = run_bench("--method", "direct, cds")
    assert (result.exit_code, parse_score(result), parse_score(result, "cds")) == (0, (9, 12, 0), (9, 12, 0))
    sessions = [load_session(path).state.turn for path in output_directory.rglob("*.jsonl")]
    assert sorted(turn.settings.method for turn in sessions) == ["cds"] * 12 + ["direct"] * 12
    assert not (home / "sessions").exists()


def test_a_later_run_pays_only_for_what_it_adds(run_bench, server):
    for options, calls, total in [("--limit 3", 3, 3), ("--limit 5", 5, 5), ("--limit 4 --repeats 2", 9, 8)]:
        assert (parse_score(run_bench(*options.split()))[1], len(server.calls)) == (total, calls)
    assert len({call.body["seed"] for call in server.calls}) == 2


def test_a_sample_is_the_start_of_a_larger_one_in_any_order_of_rows():
    questions = [Question(str(number), "?") for number in range(50)]
    assert (
        sample_questions(questions, 1, 10)
        == sample_questions(questions[::-1], 1, 30)[:10]
        != sample_questions(questions, 2, 10)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--model openai/other", "of the model openai/test"), ("--seed 1", "seed 0"), ("--max-rounds 3", "max_rounds")],
)
def test_other_conditions_are_refused(run_bench, server, options, cause):
    run_bench("--limit", "1")
    result = run_bench(*options.split())
    assert (result.exit_code, len(server.calls)) == (1, 1)
    assert cause in result.stderr


def test_changed_questions_are_refused_but_moved_rows_are_not(run_bench, questions_path):
    run_bench("--limit", "1")
    questions_path.write_text("\n".join(reversed(questions_path.read_text().splitlines())))
    assert run_bench("--limit", "1").exit_code == 0
    questions_path.write_text(questions_path.read_text().replace("Double", "Halve"))
    assert "differ from this file's" in run_bench().stderr


def test_a_method_has_one_writer_and_others_may_join(run_bench, output_directory):
    run_bench("--limit", "1")
    with lock_output_directory(output_directory, read_manifest(output_directory)):
        assert "Another cds is running direct" in run_bench().stderr
        assert run_bench("--method", "cds", "--limit", "1").exit_code == 0
    assert list(read_manifest(output_directory).methods) == ["direct", "cds"]


def test_errors_are_not_wrong_answers_and_are_retried(run_bench, server):
    server.script = lambda call: Reply(fault="server_error") if "Double 1." in call.last else answer_doubling(call)
    result = run_bench()
    assert (result.exit_code, parse_score(result)) == (1, (8, 11, 1))
    server.script = answer_doubling
    assert (parse_score(run_bench()), len(server.calls)) == ((9, 12, 0), 13)


def test_an_invalid_api_key_stops_the_run_early(run_bench, server):
    server.script = Reply(fault="wrong_key")
    result = run_bench("--concurrency", "1")
    assert (result.exit_code, parse_score(result), len(server.calls)) == (
        1,
        (0, 0, MAX_CONSECUTIVE_ERRORS),
        MAX_CONSECUTIVE_ERRORS,
    )
    assert "key" in result.stderr


def test_a_cost_limit_with_an_unknown_price_stops_the_run(run_bench, server):
    assert "price is unknown" in run_bench("--max-cost", "1", "--concurrency", "1").stderr
    assert len(server.calls) == 1


def test_nothing_is_asked_that_cannot_be_graded(run_bench, server, questions_path, monkeypatch):
    questions_path.write_text(json.dumps({"prompt": "def f():", "entry_point": "f", "test": "def check(f): pass"}))
    break_sandbox(monkeypatch)
    assert "Cannot grade code" in run_bench().stderr
    assert not server.calls


@pytest.mark.parametrize("options", ["--method direct,nope", "--method ,", "--limit 0", "--max-cost -1"])
def test_invalid_options_exit_with_status_2(run_bench, output_directory, options):
    assert run_bench(*options.split()).exit_code == 2
    assert not output_directory.exists()


def create_scripted_run(output_directory, model, questions=(QUESTION,), **options):
    return BenchRun(
        Benchmark(output_directory, questions, ["cds"], Settings(model=model.name), **options), ModelPool(model)
    )


async def test_the_cost_limit_spans_questions_and_restarts(output_directory):
    model, questions = ScriptedModel(), [Question(str(n), "6 times 7?", "42") for n in range(4)]
    for max_cost, calls in [(0.0045, 5), (0.0045, 5), (1, 16)]:
        run = create_scripted_run(output_directory, model, questions, max_cost=max_cost)
        await run.run()
        assert (len(model.requests), "limit of $0.0045" in run.error_message) == (calls, max_cost < 1)
    assert run.scores["cds"].correct == 4


async def test_an_interrupted_question_keeps_its_finished_calls(output_directory):
    gate = Gate()
    model = ScriptedModel(review=[gate])
    task = asyncio.create_task(create_scripted_run(output_directory, model).run())
    await gate.reached.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    run = create_scripted_run(output_directory, model)
    await run.run()
    assert (model.call_names, run.scores["cds"].correct) == (["open", "program", "work", "review", "review"], 1)


async def test_a_corrupt_grade_is_recomputed_from_the_session(output_directory):
    model = ScriptedModel()
    await create_scripted_run(output_directory, model).run()
    next(output_directory.rglob("grade.json")).write_text("{")
    run = create_scripted_run(output_directory, model)
    await run.run()
    assert (len(model.requests), run.scores["cds"].correct) == (4, 1)


async def test_each_round_is_graded_and_the_last_by_the_final_answer(output_directory):
    reviews = [build_unsolved_review(), build_unsolved_review(action="Again."), build_review_reply()]
    await create_scripted_run(
        output_directory,
        ScriptedModel(
            review=reviews,
            work=[f"FINAL ANSWER: {n}" for n in (41, 42, 43)],
            program=["```python\nprint(6 * 7 + 1)\n```"],
        ),
    ).run()
    grade = read_grade(next(output_directory.rglob("grade.json")).parent)
    assert (grade.by_round, grade.correct) == ([False, True, False], False)


def test_grade_prints_ascii_rows(tmp_path):
    rows = [{"response": "½ \x9b so it is 18", "answer": "#### 18", "n": 1}, {"response": "17", "answer": "18"}]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = CliRunner().invoke(main, ["bench", "grade", str(tmp_path / "r.jsonl")]).stdout
    assert printed.isascii()
    assert [*map(json.loads, printed.splitlines())] == [rows[0] | {"correct": True}, rows[1] | {"correct": False}]


@pytest.mark.parametrize(
    "failure",
    [Reply(thinking="On and on", finish="length"), Reply(thinking="No answer"), Reply("No.", finish="refused")],
)
def test_a_model_failure_counts_as_wrong(run_bench, server, output_directory, failure):
    server.script = lambda call: answer_doubling(call) if "Double 1." in call.last else failure
    result = run_bench()
    assert result.exit_code == 0, result.stderr
    assert parse_score(result) == (1, 12, 0)
    assert CliRunner().invoke(main, ["bench", "report", str(output_directory)], catch_exceptions=False).exit_code == 0


@pytest.mark.parametrize("method", ["direct", "cot"])
@pytest.mark.parametrize("setting", ["max_output = 500", "context_window = 8000", "examples = true"])
def test_a_changed_model_setting_is_refused(run_bench, server, home, setting, method):
    home.mkdir(exist_ok=True)
    table = f'[models.tested]\nid = "openai/test"\napi_base = "{server.url}"\n'
    (home / "config.toml").write_text(table)
    assert run_bench("--model", "tested", "--limit", "1").exit_code == 0
    (home / "config.toml").write_text(table + setting)
    result = run_bench("--model", "tested", "--method", method)
    assert (result.exit_code, len(server.calls)) == (1, 1)
    assert f"model.{setting.split()[0]}" in result.stderr
