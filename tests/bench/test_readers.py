import base64
import csv
import gzip
import json
import pickle
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cds_engine.errors import CdsError
from cds_tui.bench import cases
from cds_tui.bench.grading import grade_response
from cds_tui.bench.readers import read_questions

CLEAN_CSV = 'question,answer,level\n"One, plus one?",2,easy\nHalf of 7?,3.5,hard\n'
CASES = json.dumps([{"input": "1\n", "output": "2\n", "testtype": "stdin"}])
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
reusing_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read_content(tmp_path):
    def read(content, name="questions.csv", seed=0):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_questions(path, seed)

    return read


def build_problem(private):
    packed = base64.b64encode(zlib.compress(pickle.dumps(private))).decode()
    return json.dumps({"question_content": "Add one.", "public_test_cases": CASES, "private_test_cases": packed})


def test_a_question_has_its_prompt_answer_and_fields(read_content):
    first, second = read_content(CLEAN_CSV)
    assert first.prompt == "One, plus one?"
    assert "FINAL ANSWER" in read_content("question,answer\nPeru's capital?,Lima")[0].prompt
    assert (second.answer, second.fields) == ("3.5", {"level": "hard"})
    assert read_content("question,answer\nHalf of 7?,3.5")[0].id == second.id != first.id


def test_a_fields_letter_case_makes_no_new_group(read_content):
    assert [q.fields for q in read_content("question,answer,level\na,1,Easy\nb,2,EASY")] == [{"level": "Easy"}] * 2


ROWS = [
    {"question": "One, plus one?", "answer": 2.0, "level": "easy"},
    {"Question": "Half of 7?", "answer": 3.5, "level": "hard"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "\ufeff" + CLEAN_CSV.replace("\n", "\r\n")),
        ("q.csv", "sep=;\n Question ;ANSWER;Level\nOne, plus one?;2;easy\n;;\n\nHalf of 7?;3,5;hard\n"),
        ("q.csv", CLEAN_CSV.encode("utf-16")),
        ("q.csv", CLEAN_CSV.encode("utf-16-be")),
        ("q.json", json.dumps(ROWS).encode("utf-16-le")),
        ("q.csv", "My questions,,\n\n" + CLEAN_CSV),
        ("q.tsv", "question\tanswer\tlevel\t\nOne, plus one?\t2\teasy\t\nHalf of 7?\t3.5\thard"),
        ("q.json", json.dumps(ROWS, indent=2)),
        ("q.json", json.dumps({"canary": "{", "examples": ROWS})),
        ("q.json", "\n".join(map(json.dumps, ROWS))),
        ("q.jsonl.gz", gzip.compress("\r\n\r\n".join(map(json.dumps, ROWS)).encode(), mtime=0)),
    ],
)
def test_files_as_users_save_them_read_like_a_clean_one(read_content, name, content):
    assert read_content(content, name) == read_content(CLEAN_CSV)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "question;answer\nHow many?;1.234", "line 2: 1.234 is ambiguous"),
        ("q.csv", "question;answer\nHow many?;1,234", "line 2: 1,234 is ambiguous"),
        ("q.csv", 'Title\nquestion,answer\n"Two\nlines",1\nNone?,', "line 5: no answer"),
        ("q.csv", "question,answer\nHow many?,1,200", "line 2: more cells"),
        ("q.csv", 'question,answer\n"Open,1\nNext,2', "line 2: a quotation mark"),
        ("q.csv", "id,question,answer\n1,a,1\n1,b,2", "line 3: .* already used on line 2"),
        ("q.csv", "question,answer\n", "no questions"),
        ("q.csv", "name,age\nx,1", "header"),
        ("q.csv", b"PAR1" + bytes(range(256)), "binary"),
        ("q.csv", "\n", "is empty"),
        ("q.csv", "question,answer\nHow many?,#DIV/0!", "line 2: .* spreadsheet error"),
        ("q.jsonl", LFS_POINTER, "Git LFS pointer"),
        ("q.csv", LFS_POINTER, "Git LFS pointer"),
        ("q.jsonl.gz", LFS_POINTER, "Git LFS pointer"),
        ("q.json", "\n<!DOCTYPE html>\n<html>", "a web page"),
        ("q.csv", f"question,case facts,answer\nWho?,{'Ann left. ' * 9},Ann", "line 2: the column 'case_facts'"),
        ("q.csv", "question,code,answer\nWhat is printed?,print(1),1", "the column 'code'"),
        ("q.csv", "passage,question,answer\nAnn left.,,Ann", "line 2: no question"),
        ("q.jsonl", '\n{"question": "a", "answer": 1}\n{"question": ', "line 3: not valid JSON"),
        ("q.json", '[\n{"question": "{", "answer": 1},\n{"question":\n"b", "x": {}}]', "line 3: no answer"),
        ("q.jsonl", '{"question": "a", "choices": ["x", "y"], "answer": 7}', "names no single option"),
        ("q.jsonl", '{"question_content": "a", "metadata": ["x"]}', "no public_test_cases"),
        ("q.jsonl", '{"question": "a", "answer": NaN}', "line 1: no answer"),
        ("q.jsonl.gz", b"plain", "Cannot read"),
        pytest.param("q.json", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_names_the_cause(read_content, name, content, message):
    with pytest.raises(CdsError, match=message):
        read_content(content, name)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Sky?", "choices": ["red", "blue"], "answer": "blue"},
        {"question": "Sky?", "A": "red", "B": "blue", "answer": "(b)"},
        {"question": "Sky?", "choices": {"label": ["1", "2"], "text": ["red", "blue"]}, "answerKey": "2"},
    ],
)
def test_options_get_letters(read_content, row):
    [question] = read_content(json.dumps(row), "q.jsonl")
    assert "(A) red\n(B) blue" in question.prompt and question.answer == "B"


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "Add these.", "input": "2, 3", "output": "5"}, "Add these.\n\n2, 3"),
        ({"instruction": "Add 2 and 3.", "input": "", "output": "5"}, "Add 2 and 3."),
        ({"question": "How many?", "passage": "Ann has five.", "answer": 5}, "Ann has five.\n\nHow many?"),
        ({"question": "How many?", "context": ["Two.", "Three."], "answer": 5}, "Two.\nThree.\n\nHow many?"),
        ({"question": "Sum?", "input": [2, 3], "answers": ["5"]}, "Sum?\n\n[2, 3]"),
        ({"problem": "2 + 3?", "question": "2 + 3?", "answer": 5, "notes": "Easy. " * 20}, "2 + 3?"),
    ],
)
def test_every_part_of_a_question_reaches_the_prompt(read_content, row, prompt):
    [question] = read_content(json.dumps(row), "q.jsonl")
    assert (question.prompt, question.answer, question.fields) == (prompt, "5", {})


def test_a_windows_1252_table_is_read(read_content):
    [question] = read_content("question;answer\r\nCafé “Zoë” charges 5 € twice. Total?;10\r\n".encode("cp1252"))
    assert question.prompt == "Café “Zoë” charges 5 € twice. Total?"


def test_utf8_after_megabytes_of_ascii_is_read(read_content):
    content = f'{{"question": "{"a" * 5_000_000}", "answer": 1}}\n{{"question": "é → ?", "answer": 2}}'
    assert read_content(content, "q.jsonl")[1].prompt == "é → ?"


def build_choice_file(choices, answers, column="answer"):
    return "\n".join(json.dumps({"question": "Which?", "choices": choices, column: answer}) for answer in answers)


@pytest.mark.parametrize(
    ("content", "letters"),
    [
        (build_choice_file([1, 2, 3, 4], [2, 0]), "CA"),
        (build_choice_file(["w", "x", "y", "z"], [2, 4]), "BD"),
        (build_choice_file([2, 4, 6, 8], [2, 8]), "AD"),
        (build_choice_file([2, 4, 6, 8], [2, 4], "label"), "BD"),
        (build_choice_file([2, 4, 6, 8], ["C", 8]), "CD"),
        ("question,option1,option2,option3,answer\na,x,y,z,2\nb,x,y,z,1", "BA"),
        ("question,option1,option2,option3,answer\na,x,y,z,2\nb,x,y,z,0", "CA"),
        ("question,1,2,3,answer\na,2,3,4,2\nb,7,8,9,1", "BA"),
    ],
)
def test_the_whole_file_decides_what_a_numeric_answer_means(read_content, content, letters):
    assert "".join(question.answer for question in read_content(content, "questions")) == letters


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_choice_file([1, 2, 3, 4], [2, 3]), "line 1: the answer '2' is ambiguous"),
        (build_choice_file(["x", "y", "z"], [1]), "B as an index from 0, A as an index from 1"),
        (build_choice_file(["x", "y"], [0, 2]), "line 2: .* but earlier answers are an index from 0"),
        ("question,option1,option2,answer\na,2,5,2", "ambiguous"),
    ],
)
def test_an_ambiguous_numeric_answer_is_rejected(read_content, content, message):
    with pytest.raises(CdsError, match=message):
        read_content(content, "questions")


def test_gpqa_options_are_shuffled_by_seed(read_content):
    text = (
        "Pre-Revision Question,Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,"
        "Record ID,Subdomain\nOld?,New?,right,x,y,z,r1,Optics"
    )
    questions = [read_content(text, seed=seed)[0] for seed in range(30)]
    assert {question.answer for question in questions} == set("ABCD")
    assert all(f"({question.answer}) right" in question.prompt for question in questions)
    assert read_content(text, seed=3) == [questions[3]]
    assert (questions[0].id, questions[0].fields) == ("r1", {"subdomain": "Optics"})


def test_private_cases_are_read_out_of_their_pickle(read_content):
    [question] = read_content(build_problem(CASES), "q.jsonl")
    assert cases.unpack_cases(question.tests) == [cases.Case("1\n", "2\n")] * 2


def test_a_pickle_is_never_run(read_content, tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(CdsError, match="more than one plain string"):
        read_content(build_problem(ExecutablePickle()), "q.jsonl")
    assert not (tmp_path / "sprung").exists()


def test_unpacking_is_bounded(read_content, monkeypatch):
    monkeypatch.setattr(cases, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(CdsError, match="over 1 MB"):
        read_content(build_problem(" " * 2**21), "q.jsonl")


@reusing_directory
@given(st.text('ab ,;\t"\n', min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_any_question_round_trips_through_csv(tmp_path, text, separator):
    with (tmp_path / "q.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["question", "answer"], [text, "7"]])
    [question] = read_questions(tmp_path / "q.csv")
    assert question.prompt.startswith(text.strip()) and question.answer == "7"


KEYS = st.sampled_from(["question", "answer", "choices", "label", "text", "stem", "question_content", "metadata"])
VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda x: st.lists(x) | st.dictionaries(KEYS, x))


@reusing_directory
@given(VALUES)
def test_any_json_gives_questions_or_a_message(read_content, value):
    try:
        assert all(question.answer for question in read_content(json.dumps(value), "q.json"))
    except CdsError as error:
        assert "q.json" in str(error)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("gsm8k/test.jsonl", 1319),
        ("math500/test.jsonl", 500),
        ("aime/aime24.jsonl", 30),
        ("aime/aime25.jsonl", 30),
        ("svamp/SVAMP.json", 1000),
        ("arc/ARC-Challenge-Test.jsonl", 1150),
        ("bbh/date_understanding.json", 250),
        ("bbh/word_sorting.json", 250),
    ],
)
def test_published_sets_accept_their_own_answers(public_data, name, count):
    questions = read_questions(public_data / name)
    assert len({question.id for question in questions}) == count
    assert [q.answer for q in questions if not grade_response(f"FINAL ANSWER: {q.answer}", q)] == []
