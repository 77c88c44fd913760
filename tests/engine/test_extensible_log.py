"""The reader and the reducer on files from other versions of cds, and the meaning of `last`."""

import json
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cds_engine import (
    CdsError,
    ModelPool,
    Session,
    Settings,
    State,
    find_session,
    fold,
    fork_session,
    list_sessions,
    load_session,
    rename_session,
    sessions_folder,
)
from tests.engine.test_old_sessions import FIXTURES, NAMES, install_fixture, read_records
from tests.methods.helpers import HintAwareModel

shared_home = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=5),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=3), children, max_size=2),
    max_leaves=4,
)
UNKNOWN_LINE = b'{"at": 1.50, "type": "from_the_future", "payload": [1e3, "\\u00e9"]}\n'


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def list_locations(value, prefix=()):
    """List the location of every value nested in `value`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [each for key, child in items for each in ((*prefix, key), *list_locations(child, (*prefix, key)))]


def edit_fixture(name, event_type, location, value):
    """Install a fixture with `value` at `location` in each event of `event_type`."""
    path = install_fixture(name)
    records = read_records(path)
    for record in records:
        if record["type"] == event_type:
            reduce(getitem, location[:-1], record)[location[-1]] = value
    write_records(path, records)
    return path


@shared_home
@given(st.sampled_from(NAMES), JSON_VALUES, st.data())
def test_unknown_events_and_fields_change_nothing_and_survive_a_fork(name, value, data):
    path = install_fixture(name)
    records, expected = read_records(path), load_session(path).state
    for record in records:
        for key in ("settings", "outcome", "usage", "plan", "progress", "check"):
            record.get(key, {})["future_field"] = value
        record["future_field"] = value
    for index in data.draw(st.lists(st.integers(1, len(records)), max_size=4)):
        records.insert(index, {"type": "future_event", "payload": value})
    write_records(path, records)
    saved = load_session(path)
    assert (saved.corruption_error, saved.state) == (None, expected)
    fork_path = fork_session(path)
    assert fork_path.read_bytes().splitlines()[1:] == path.read_bytes().splitlines()[1:]
    assert read_records(fork_path)[0]["future_field"] == value


@settings(shared_home, max_examples=200)
@given(JSON_VALUES, st.data())
def test_no_stored_setting_makes_a_session_corrupt(value, data):
    records = read_records(FIXTURES / "finished-cds.jsonl")
    location = data.draw(st.sampled_from(list_locations(records[2]["settings"], ("settings",))))
    saved = load_session(edit_fixture("finished-cds", "run_started", location, value))
    assert (saved.corruption_error, saved.state.turn.outcome.short_answer) == (None, "42")


@settings(shared_home, max_examples=200)
@given(st.sampled_from(NAMES), JSON_VALUES, st.data())
def test_any_changed_value_is_read_or_reported_with_its_line(name, value, data):
    path = install_fixture(name)
    records = read_records(path)
    index, *location = data.draw(st.sampled_from([each for each in list_locations(records) if each[0] and each[1:]]))
    reduce(getitem, location[:-1], records[index])[location[-1]] = value
    write_records(path, records)
    saved = load_session(path)
    assert len(saved.events) >= index
    assert reduce(fold, saved.events, State()) == saved.state
    assert all(listing.status != "unreadable" for listing in list_sessions())


@settings(shared_home, max_examples=200)
@given(st.sampled_from(NAMES), st.data())
def test_the_reducer_is_pure_and_raises_only_its_documented_errors_in_any_order(name, data):
    header, *log = load_session(FIXTURES / f"{name}.jsonl").events
    state = fold(State(), header)
    for event in data.draw(st.lists(st.sampled_from(log), max_size=30)):
        previous, snapshot = state, repr(state)
        with suppress(ValueError, LookupError):
            state = fold(previous, event)
            assert state == fold(previous, event)
            assert len(state.turns) >= len(previous.turns)
        assert repr(previous) == snapshot


@pytest.mark.parametrize(
    ("event_type", "location", "get_actual", "expected"),
    [
        (
            "finished",
            ["outcome", "evidence"],
            lambda turn: (turn.outcome.status, turn.outcome.evidence),
            ("solved", None),
        ),
        (
            "finished",
            ["outcome", "status"],
            lambda turn: (turn.outcome.status, turn.outcome.short_answer),
            ("stopped", "42"),
        ),
        ("call_started", ["role"], lambda turn: turn.calls["1/worker"].text, "First I take six."),
        ("call_ended", ["ending"], lambda turn: {call.ending for call in turn.calls.values()}, {"cut"}),
        ("billed", ["role"], lambda turn: turn.usage.calls, 7),
        ("pause", ["reason"], lambda turn: turn.hints, ["Count by rows."]),
        ("pin", ["kind"], lambda turn: [target for target in turn.targets if target.pinned], []),
        ("set_mode", ["mode"], lambda turn: turn.settings.mode, "free"),
        ("run_started", ["settings", "verify"], lambda turn: turn.settings.verify, "auto"),
    ],
)
def test_an_unknown_enum_value_is_ignored(event_type, location, get_actual, expected):
    saved = load_session(edit_fixture("steered", event_type, location, "future_value"))
    assert (saved.corruption_error, get_actual(saved.state.turn)) == (None, expected)


def test_a_list_element_with_an_unknown_required_value_is_removed_alone():
    targets = [{"kind": kind, "text": kind} for kind in ("future_1", "verify", "future_2", "missing")]
    turn = load_session(edit_fixture("finished-cot", "briefed", ["brief", "targets"], targets)).state.turn
    assert [target.text for target in turn.rounds[0].brief.targets] == ["verify", "missing"]


def test_a_model_whose_url_is_invalid_does_not_become_a_hosted_model():
    roles = {"future_role": {"id": "a"}, "meta": {"id": "b"}, "writer": {"id": "openai/c", "api_base": "unix:/c"}}
    turn = load_session(edit_fixture("finished-cot", "run_started", ["settings", "roles"], roles)).state.turn
    assert {role: spec.id for role, spec in turn.settings.roles.items()} == {"meta": "b"}


async def test_stored_options_are_lenient_and_written_options_are_strict():
    path = await ask_in_new_session(method="tot")
    records = read_records(path)
    records[2]["settings"]["method_options"] = {"tot": {"depth": 2, "removed": 1, "keep": "two"}, "removed": {"a": 1}}
    write_records(path, records[:3])
    async with Session.open(path, models=ModelPool(HintAwareModel())) as session:
        assert (await session.resume()).status == "solved"
    assert session.settings.method_options["tot"] == {"depth": 2}
    with pytest.raises(ValueError, match="removed"):
        Settings(loop={"removed": 1})


async def test_unknown_lines_survive_a_rewind_a_resume_and_the_copy_of_a_corrupt_file():
    path = install_fixture("steered")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([lines[0], UNKNOWN_LINE, *lines[1:5], UNKNOWN_LINE, *lines[5:], UNKNOWN_LINE]))
    assert fork_session(path, round=1).read_bytes().count(UNKNOWN_LINE) == 2
    for suffix in (b"", b'{"type":"from_the_future",\n'):
        path.write_bytes(path.read_bytes() + suffix)
        async with Session.open(path, models=ModelPool(HintAwareModel())) as session:
            await session.ask("Once more?")
        assert (session.path != path, session.path.read_bytes().count(UNKNOWN_LINE)) == (bool(suffix), 3)


async def ask_in_new_session(method="direct", **options):
    async with Session(Settings(model="scripted", method=method), models=ModelPool(HintAwareModel())) as session:
        await session.ask("What is 6 times 7?", **options)
    return session.path


async def test_last_is_the_users_last_conversation():
    old_path, expected = install_fixture("finished-cot"), await ask_in_new_session()
    served_path = await ask_in_new_session(origin="server")
    rename_session(old_path, "Renamed later")
    (sessions_folder() / "empty.jsonl").touch()
    (sessions_folder() / "header.jsonl").write_bytes(served_path.read_bytes().splitlines()[0])
    shutil.copy(FIXTURES / "steered.jsonl", sessions_folder())
    assert find_session("last") == expected

    async with Session.open(served_path, models=ModelPool(HintAwareModel())) as session:
        await session.ask("A follow-up by the user?")
    assert find_session("last") == served_path


async def test_last_needs_a_conversation():
    await ask_in_new_session(origin="server")
    with pytest.raises(CdsError, match="no saved sessions"):
        find_session("last")
