import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cds_engine import Attachment, Call, CdsError, Check, Entry, Outcome, Plan, Round, State, Target, Turn
from cds_tui.export import FORMATS, render_export, write_export
from tests.scripted import FIRST_ACTION, ScriptedModel, create_scripted_session


def make_state(text):
    """An unfinished question and a finished one, with this text in every field."""
    turn = Turn(
        text,
        (Attachment(name=text, text=text),),
        rounds=(Round(1, Plan(action=text), signals={text: 1}, candidate=text),),
        calls={"1/worker": Call("1/worker", 1, "worker", text, True, text, text, text)},
        log=(Entry("hint", 1, text), Entry("check", 1, text)),
        checks={"1/checker": Check(summary=text, text=text, program=text, output=text)},
    )
    return State(id="../x", earlier=(turn,), turn=Turn(text, outcome=Outcome(answer=text, note=text, rivals=(text,))))


def parse_tags(html):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_contains_the_complete_session(saved, format):
    text = render_export(saved.state, format)
    for expected in (
        "What is 6 times 7?",
        "Check the product.",
        "No: 6*7*1 = 42.",
        "count them",
        "42!",
        "And 7 times 6?",
    ):
        assert expected in text


@pytest.mark.parametrize("format", FORMATS)
def test_incomplete_text_is_exported_and_control_characters_are_escaped(format):
    call = Call("1/worker", 1, "worker", "m", True, text="half a tho\x1b]52;c;\x07\x9b\u202e")
    text = render_export(State(turn=Turn("?", rounds=(Round(1),), calls={call.key: call})), format)
    assert "half a tho" in text
    assert "unfinished" in text
    assert not set(text) & set("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize("format", FORMATS)
async def test_every_format_contains_the_evidence(format):
    program = "```python\nprint('sevenfold'.upper())\nprint(6 * 7)\n```"
    async with create_scripted_session(ScriptedModel(program=[program])) as session:
        await session.ask("What is 6 times 7?")
    text = render_export(session.state, format)
    for expected in ("checked", "A program gives 42.", "sevenfold", "SEVENFOLD"):
        assert expected in text
    forced = Outcome(answer="1", status="forced", evidence="unsettled", rivals=("the rival",))
    assert "the rival" in render_export(State(turn=Turn("?", outcome=forced)), format)


def test_jsonl_has_one_line_per_turn(saved):
    first, second = map(json.loads, render_export(saved.state, "jsonl").splitlines())
    assert (first["answer"], first["status"], len(first["profile"]), second["turn"]) == ("42!", "solved", 16, 2)
    one, two, three = first["rounds"]
    assert (one["action"], one["chunk"]) == (FIRST_ACTION, "Six sevens make 41.\nFINAL ANSWER: 41")
    assert one["state"]["progress"]["contradiction_risk"] == 0.4
    assert one["state"]["residual"]["quantitative_reasoning"] == 3
    assert (two["edits"], [edit["text"] for edit in three["edits"]]) == ([], ["count them"])


def test_the_page_plots_each_turn(saved):
    plots = [
        attributes["aria-label"]
        for _, attributes in parse_tags(render_export(saved.state, "html"))
        if "role" in attributes
    ]
    assert plots == ["Demand by round", "Risk by round"] * 2


def test_safe_markdown_is_exported_unchanged():
    answer = "Use **this**, as a < b:\n\n```cpp\nList<int> a[2](3);\n```"
    assert f"### Answer\n\n{answer}\n\n" in render_export(make_state(answer), "markdown")


FRAGMENTS = ["<script>", "<img src=x onerror=a>", "![a](//x/y)", "[a](javascript:b)", "```", "~~~", "`", "\n", "\n\n"]
FRAGMENTS += ["    ", "- ", "> ", "<!--", '"', "a", "[a]: //x", "![a]", "\\", "</title>", "|", "\n|-|-|\n", "\t"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_unsafe_text_is_escaped_in_html_and_markdown(text):
    state = make_state(text)
    rendered = MarkdownIt("js-default", {"html": True}).render(render_export(state, "markdown", full=True))
    assert "<h2>Question 2</h2>" in rendered
    for html in (render_export(state, "html", full=True), rendered):
        for tag, attributes in parse_tags(html):
            assert tag not in ("script", "img")
            assert not {"src", "onerror"} & attributes.keys()
            assert not attributes.get("href", "").startswith("javascript")
    assert json.loads(render_export(state, "json"))["turns"][1]["answer"] == text


def test_files_are_private_and_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = make_state("hello")
    assert [write_export(state).name for _ in range(2)] == ["cds-x.md", "cds-x-2.md"]
    page = write_export(state, tmp_path / "a.HTML")
    assert page.stat().st_mode & 0o777 == 0o600
    with pytest.raises(CdsError, match="exists already"):
        write_export(state, page, "json")
    assert page.read_text().startswith("<!DOCTYPE html>")


@pytest.mark.parametrize(("name", "cause"), [("a.pdf", "Cannot infer the format"), ("absent/a.md", "No such file")])
def test_an_invalid_path_raises_an_error_with_the_cause(tmp_path, name, cause):
    with pytest.raises(CdsError, match=cause):
        write_export(make_state("hello"), tmp_path / name)
    assert not (tmp_path / name).exists()


def extract_text(state, format):
    """The text that a browser shows for an export."""
    document = render_export(state, format)
    parts, parser = [], HTMLParser()
    parser.handle_data = parts.append
    parser.feed(MarkdownIt("js-default", {"html": True}).render(document) if format == "markdown" else document)
    return "".join(parts)


SYNTAX = [
    "*",
    "**",
    "_",
    "__",
    "~~",
    "`",
    "\\",
    "#",
    "# ",
    "1. ",
    "- ",
    "> ",
    "&amp;",
    "[a](b)",
    "<b>",
    "$",
    "|",
    "---",
]
TYPED_TEXT = st.lists(st.sampled_from([*SYNTAX, "a", "2", " "]), max_size=8).map(
    lambda parts: " ".join("".join(parts).split())
)


@pytest.mark.parametrize("format", ["markdown", "html"])
@given(text=TYPED_TEXT.filter(bool))
@example(text="What is 2*3*4 in __init__?")
def test_user_text_and_short_answers_appear_as_typed(format, text):
    turn = Turn(
        text,
        (Attachment(name=text, text=""),),
        rounds=(Round(1, candidate=text),),
        log=(Entry("hint", 1, text),),
        targets=(Target(kind="verify", text=text),),
        outcome=Outcome(answer="Done.", rivals=(text,)),
    )
    visible = extract_text(State(turn=turn), format)
    for context in ("Attached: {} (", 'hinted "{}"', "○ {}\n", "→ {}\n", "gave {}.", "Question 1\n{}\n", "{}\nSession"):
        assert context.format(text) in re.sub("\n+", "\n", visible)


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_newlines_indentation_and_operators_are_preserved(format):
    code = "def f():\n    return 2*3*4\n\n# done"
    turn = Turn(code, log=(Entry("hint", 0, code),), outcome=Outcome(answer="It is 5*6*7, in __init__."))
    visible = extract_text(State(turn=turn), format)
    assert visible.count(code) == 2
    assert "It is 5*6*7, in __init__." in visible


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_documents_omit_attachment_text_and_replaced_questions_unless_full(format):
    turn = Turn("Summarize it.", (Attachment(name="pay.csv", text="Ada,90000"),))
    state = State(earlier=(replace(turn, question="My password is hunter2.", replaced=True),), turn=turn)
    shared, full = render_export(state, format), render_export(state, format, full=True)
    assert "pay.csv" in shared and "Summarize it." in shared
    for private in ("Ada,90000", "hunter2"):
        assert private not in shared and private in full and private in render_export(state, "json")
