"""Attachments as data: what the model is told, what its programs read, and what a session stores."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds_engine import (
    Attachment,
    CdsError,
    ModelPool,
    Session,
    Settings,
    delete_session,
    fork_session,
    read_attachment,
)
from cds_tui.bench.readers import read_questions
from cds_tui.bench.storage import build_manifest
from tests.scripted import ScriptedModel

SALES = "region,units,revenue\nZürich,12,1234.5\nMünchen,1500,-20.25\nKöln,7,0.5\n"
SALES_ROWS = [["region", "units", "revenue"], ["Zürich", 12, 1234.5], ["München", 1500, -20.25], ["Köln", 7, 0.5]]
PRINT_TABLE = "print([list(df.columns), *df.values.tolist()])"


class ProgrammingModel(ScriptedModel):
    """Replies with the load lines of its prompt followed by `source`, and then with a final answer."""

    def __init__(self, source):
        super().__init__()
        self.source = source

    @property
    def prompt(self):
        return "\n".join(message.content for message in self.requests[0].messages)

    def get_reply(self, part, request):
        if len(self.requests) > 1:
            return "FINAL ANSWER: 1"
        load_lines = re.findall(r"(?m)^Load[^:]*: (.+)$", self.prompt)
        return "```python run\n" + "\n".join([*load_lines, self.source]) + "\n```"


async def ask_program(source, attachments=(), *, path=None, save=True, tools="on", context_window=None):
    """Return the prompt, the program's output and the result of a question in a new session or the one at `path`."""
    model = ProgrammingModel(source)
    model.context_window = context_window
    options = Settings(model=model.name, method="cot", tools=tools)
    models = ModelPool(model)
    session = Session.open(path, options, models=models) if path else Session(options, models=models, save=save)
    async with session:
        session.settings = options
        result = await session.ask("Compute it.", attachments)
    output = "".join(program.output for program in session.state.turn.programs.values())
    return model.prompt if model.requests else "", output.strip(), result


def attach_bytes(content, name="sales.csv"):
    return read_attachment(io.BytesIO(content.encode() if isinstance(content, str) else content), name)


@pytest.mark.parametrize(
    "content",
    [
        SALES,
        SALES.replace("\n", "\r\n").encode("utf-8-sig"),
        SALES.replace(",", "\t").encode("utf-16"),
        "region;units;revenue\r\nZürich;12;1.234,5\r\nMünchen;1.500;-20,25\r\nKöln;7;0,5\r\n".encode("cp1252"),
        "sep=;\n" + SALES.replace(",", ";"),
        "Sales report,,\nExported,2024,\n,,\n" + SALES + ",,\n\nTotal,1519,1214.75\nSource: the sales team\n",
        ' region , units , revenue,\nZürich, 12, "1,234.5",\n\nMünchen,"1,500",-20.25,\nKöln ,7,0.5,\n',
    ],
)
async def test_each_dialect_loads_as_the_clean_table(content):
    prompt, output, _ = await ask_program(PRINT_TABLE, [attach_bytes(content)])
    assert "3 rows" in prompt
    assert output == str(SALES_ROWS)


async def test_sum_over_a_million_rows(tmp_path):
    path = tmp_path / "orders.csv"
    with path.open("w") as file:
        file.write("id,city,amount\n")
        file.writelines(f"{index},city {index % 50},{index % 997}\n" for index in range(1_000_000))
    prompt, output, result = await ask_program("print(df['amount'].sum())", [read_attachment(path)])
    assert output == str(sum(index % 997 for index in range(1_000_000)))
    assert "1000000 rows" in prompt
    assert len(prompt.encode()) < 3000  # A token is at least one byte.
    assert Path(result.path).stat().st_size < 20_000


def test_a_type_is_inferred_from_every_row():
    rows = [f"{index},{index},{index},{index}" for index in range(9000)] + ["?,0.5,,7"]
    assert attach_bytes("\n".join(["a,b,c,c", *rows])).description.splitlines() == [
        "9001 rows. Columns, with example values:",
        '"a" str: "0", "?"',
        '"b" float: 0, 0.5',
        '"c" int (1 missing): 0, 1',
        '"c.1" int: 0, 1',
    ]


@pytest.mark.parametrize("column_count", [60, 5000])
def test_description_of_a_wide_table_is_bounded(column_count):
    header = ",".join(f"measurement {index}" for index in range(column_count))
    description = attach_bytes(header + ("\n" + ",".join(["12345.678"] * column_count)) * 3).description
    assert len(description.encode()) < 2500
    assert '"measurement 0" float' in description
    assert f'"measurement {column_count - 1}" float' in description


def test_unbalanced_quote_loses_no_rows():
    assert attach_bytes('a\tb\n"x\t1\ny\t2\nz\t3\n', "a.tsv").description.startswith("3 rows")
    assert attach_bytes('a,b\n"x,1\ny,2\n') == Attachment(name="sales.csv", text='a,b\n"x,1\ny,2\n')


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text('a1,;\t".\n\r -[{', max_size=60), st.sampled_from(["a.csv", "a.tsv", "a"]))
def test_any_text_can_be_attached(text, name):
    assert attach_bytes(text, name).text == text


async def test_workbook_exposes_every_sheet():
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["day", "note"])
    workbook.active.append([datetime(2024, 1, 2), "open"])
    workbook.create_sheet("Empty")
    sheet = workbook.create_sheet("Q1 sales")
    for row in [["Sales report"], [], *SALES_ROWS]:
        sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    attachment = attach_bytes(buffer.getvalue(), "book.xlsx")
    source = f"{PRINT_TABLE}\nprint(list(pd.read_excel('book.xlsx', sheet_name=None)))"
    prompt, output, _ = await ask_program(source, [attachment])
    assert '"day" str: "2024-01-02"' in prompt
    assert output.splitlines() == [str(SALES_ROWS), "['Sheet', 'Empty', 'Q1 sales']"]
    with pytest.raises(CdsError, match="not a readable Excel workbook"):
        attach_bytes(buffer.getvalue()[:900], "book.xlsx")


@pytest.mark.parametrize("serialize", [json.dumps, lambda records: "\n".join(map(json.dumps, records))])
async def test_json_is_described_by_its_paths(serialize):
    records = [{"id": index, "user": {"age": index or None}} for index in range(1000)]
    attachment = Attachment(name="users.json", text=serialize(records))
    prompt, output, _ = await ask_program("print(sum(each['id'] for each in data))", [attachment])
    assert 'data[i]["user"]["age"] int (1 missing): 1, 2' in prompt
    assert output == "499500"


@pytest.mark.parametrize(
    ("name", "context_window", "is_inline"), [("a.md", 16_384, True), ("a.md", 4096, False), ("a.log", 16_384, False)]
)
async def test_document_is_inline_if_it_fits(name, context_window, is_inline):
    attachment = Attachment(name=name, text="".join(f"This is line {index}.\n" for index in range(1000)))
    source = f"print(len(open({name!r}).readlines()))"
    prompt, output, _ = await ask_program(source, [attachment], context_window=context_window)
    assert ("line 500." in prompt, "line 999." in prompt, output) == (is_inline, True, "1000")


async def test_without_tools_the_text_is_sent():
    prompt, _, _ = await ask_program("", [attach_bytes(SALES)], tools="off")
    assert SALES in prompt
    assert "Load" not in prompt
    _, _, result = await ask_program("", [attach_bytes("a long line\n" * 400_000, "a.log")], tools="off")
    assert result.status == "error"
    assert "--tools on" in result.note


async def test_every_name_in_the_prompt_can_be_opened():
    names = [
        "/etc/a.txt",
        "../a.txt",
        "a.txt",
        "a.txt",
        "a.txt/b",
        "etc",
        "",
        "..",
        'q"\0',
        "x" * 999,
        "standard input",
    ]
    attachments = [Attachment(name=name, text=f"content {index}") for index, name in enumerate(names)]
    prompt, _, _ = await ask_program("pass", attachments, save=False)
    presented_names = re.findall(r'<attachment name="(.*)">', prompt)
    _, output, _ = await ask_program(f"print([open(name).read() for name in {presented_names}])", attachments)
    assert output == str([attachment.text for attachment in attachments])


async def test_follow_up_reaches_an_earlier_file_of_the_same_name():
    _, _, result = await ask_program("pass", [attach_bytes(SALES)])
    source = "print(len(pd.read_csv('sales.csv')), len(df))"
    _, output, _ = await ask_program(source, [attach_bytes(SALES + "Bern,1,1\n")], path=result.path)
    assert output == "3 4"


@pytest.mark.parametrize("has_hard_links", [True, False])
async def test_fork_outlives_its_deleted_parent(monkeypatch, has_hard_links):
    def reject_link(*_):
        raise OSError("Invalid cross-device link")

    _, _, result = await ask_program("pass", [attach_bytes(SALES)])
    directory = Path(result.path).with_suffix(".attachments")
    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    fork_path = fork_session(result.path)
    (stored,) = fork_path.with_suffix(".attachments").iterdir()
    assert (stored.parent.stat().st_mode & 0o777, stored.stat().st_mode & 0o777) == (0o700, 0o600)
    assert stored.samefile(directory / stored.name) == has_hard_links
    delete_session(result.path)
    assert not directory.exists()
    assert (await ask_program(PRINT_TABLE, path=fork_path))[1] == str(SALES_ROWS)


async def test_unsaved_session_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    _, output, _ = await ask_program(PRINT_TABLE, [Attachment(name="sales.csv", text=SALES)], save=False)
    assert output == str(SALES_ROWS)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"revenue" in path.read_bytes()] == []


@pytest.mark.parametrize("change", ["removed", "file symlink", "directory symlink", "path as digest"])
async def test_stored_reference_stays_in_the_session_directory(tmp_path, change):
    attachment = attach_bytes(SALES)
    path = Path((await ask_program("pass", [attachment]))[2].path)
    directory, outside = path.with_suffix(".attachments"), tmp_path / "outside"
    shutil.move(directory, outside)
    if change == "directory symlink":
        directory.symlink_to(outside)
    elif change == "file symlink":
        directory.mkdir()
        (directory / attachment.digest).symlink_to(outside / attachment.digest)
    elif change == "path as digest":
        path.write_text(path.read_text().replace(attachment.digest, str(outside / attachment.digest)))
    for session_path in (fork_session(path), path):
        _, output, result = await ask_program(PRINT_TABLE, path=session_path)
        assert (output, result.status) == ("", "error")
        assert "'sales.csv' is missing" in result.note
    delete_session(path)
    assert (outside / attachment.digest).exists()


async def test_format_1_attachment_opens_by_name(tmp_path):
    path = tmp_path / "old.jsonl"
    asked = {"type": "asked", "question": "Sum it.", "attachments": [{"name": "../sales.csv", "text": SALES}]}
    header = {"type": "cds_session", "version": 1, "id": "0123456789ab"}
    path.write_text(f"{json.dumps(header)}\n{json.dumps(asked)}\n")
    prompt, output, _ = await ask_program("print(open('sales.csv').read())", path=path)
    assert '<attachment name="sales.csv">' in prompt
    assert output == SALES.strip()


def test_reading_a_table_imports_no_data_library():
    source = (
        "import io, sys, cds_engine; cds_engine.read_attachment(io.BytesIO(b'a,b\\n1,2'), 'a.csv');"
        "print({'pandas', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stdout == "set()\n"


def test_bench_fingerprint_covers_attachments(tmp_path):
    def get_fingerprint(content):
        (tmp_path / "sales.csv").write_text(content)
        return build_manifest(path, read_questions(path), Settings(), ["cot"], 0).fingerprint

    path = tmp_path / "questions.jsonl"
    path.write_text(json.dumps({"question": "Total?", "answer": "1", "attachments": ["sales.csv"]}))
    assert get_fingerprint(SALES) == get_fingerprint(SALES) != get_fingerprint(SALES.replace("12", "13"))
    path.write_text(json.dumps({"question": "Total?", "answer": "1", "attachments": ["../sales.csv"]}))
    with pytest.raises(CdsError, match="outside this file's directory"):
        read_questions(path)
