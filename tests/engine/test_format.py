"""A session that cds 0.1.0 wrote must load completely in every later release. Never regenerate the fixture."""

import json
import re
import shutil
from pathlib import Path
from typing import get_args

from cds_engine import Event, Hint, ModelPool, Session, list_sessions, load_session, sessions_folder
from tests.scripted import ScriptedModel

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "session-v1.jsonl"


def test_a_version_1_session_loads_completely():
    saved = load_session(VERSION_1)
    expected_records = [json.loads(line) for line in VERSION_1.read_bytes().splitlines()]
    assert [event.model_dump(mode="json", exclude_unset=True) for event in saved.events] == expected_records
    assert (saved.corruption_error, saved.state.title) == (None, "Jars in a crate")

    crate, half, prime = saved.state.turns
    assert crate.attachments[0].text == "A crate holds 6 rows of 7 jars, each ½ l."
    assert [(chunk.thought, chunk.text) for chunk in crate.get_chunks(1)] == [
        ("Rows times jars.", "First, count the rows: there are 6.")
    ]
    assert [(entry.text, entry.used_in) for entry in crate.log if entry.kind == "hint"] == [("Count by rows.", 2)]
    assert [(target.text, target.status) for target in crate.targets if target.pinned] == [
        ("the last digit", "passed"),
        ("whether a row is full", "open"),
    ]
    assert [check.output for check in crate.checks.values()] == ["42", "True"]
    assert (crate.outcome.short_answer, crate.outcome.evidence, crate.usage.calls) == ("42", "checked", 8)
    assert (half.settings.method, half.outcome.short_answer) == ("direct", "21")
    assert (prime.outcome.status, prime.get_chunks()[0].text) == ("stopped", "Its factors are 3 and")


async def test_a_version_1_session_is_listed_and_continues():
    sessions_folder().mkdir(parents=True)
    shutil.copy(VERSION_1, sessions_folder())
    assert [(listing.title, listing.turns) for listing in list_sessions("half ROWS")] == [("Jars in a crate", 3)]
    model = ScriptedModel()
    async with Session.open("last", models=ModelPool(model)) as session:
        session.send(Hint(text="Try 7."))
        assert (await session.run).status == "solved"
    assert "each ½ l" in model.requests[0].messages[0].content
    assert session.path.read_bytes().startswith(VERSION_1.read_bytes().replace(b'"version":1', b'"version":2', 1))


def test_the_manual_has_every_event_with_its_fields():
    page = (Path(__file__).parents[2] / "docs" / "sessions.md").read_text(encoding="utf-8")
    rows = [row.split("|") for row in page.partition("## The file")[2].splitlines() if row.startswith("| `")]
    listed = {kind: set(re.findall(r"`(\w+)`", row[2])) for row in rows for kind in re.findall(r"`(\w+)`", row[1])}
    kinds = {kind.model_fields["type"].default: set(kind.model_fields) - {"type", "at"} for kind in get_args(Event)}
    assert listed == kinds
