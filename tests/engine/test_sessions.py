import asyncio
import errno
import json
import os
import stat
from functools import reduce
from io import FileIO

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cds_engine import (
    Attachment,
    CdsError,
    Dismiss,
    FixEffort,
    Force,
    Hint,
    ModelError,
    ModelPool,
    ModelSpec,
    Pause,
    Pin,
    Resume,
    RewriteAction,
    Session,
    SetMode,
    Settings,
    State,
    Stop,
    Thought,
    delete_session,
    find_session,
    fold,
    fork_session,
    list_sessions,
    load_session,
    method_names,
    rename_session,
)
from cds_engine.storage import journal
from tests.scripted import (
    WORK,
    ScriptedModel,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
    drain_event_loop,
)

shared_home_settings = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


async def create_saved_session(question="6 * 7?", rounds=1, **options):
    work = [f"Step {n} of {n * 13}." for n in range(1, rounds)]
    async with create_scripted_session(
        ScriptedModel(work=work, review=[build_unsolved_review()] * (rounds - 1)), **options
    ) as session:
        await session.ask(question)
    return session.path


def open_session(path, model, **options):
    return Session.open(path, Settings(**options), models=ModelPool(model))


class FlakyModel(ScriptedModel):
    """Yields to the event loop before each piece, so that commands can interleave at any point."""

    def get_reply(self, part, request):
        turn = len(self.requests)
        if turn % 7 == 0:
            return ["lost", ModelError("Busy.", "passing")]
        if part == "review":
            return (
                build_review_reply(checks={"1": "passed"})
                if turn % 3 == 0
                else build_unsolved_review(verify=["a", "b"], contradiction=0.8)
            )
        return [Thought("hm"), f"Try {turn}. ", WORK] if part == "work" else super().get_reply(part, request)

    async def stream(self, request):
        async for piece in super().stream(request):
            await drain_event_loop(3)
            yield piece


POSITIONS = st.sampled_from(range(1000))
TEXTS, KINDS = st.sampled_from(["a", "b", "[/] ü\n2"]), st.sampled_from(["missing", "verify"])
COMMANDS = st.one_of(
    st.sampled_from(
        [Pause(), Resume(), Force(), Stop(), FixEffort(tier=5), SetMode(mode="step"), SetMode(mode="risk")]
    ),
    st.builds(Hint, text=TEXTS),
    st.builds(RewriteAction, text=TEXTS),
    st.builds(Pin, kind=KINDS, text=TEXTS, replaces=st.none() | TEXTS),
    st.builds(Dismiss, kind=KINDS, text=TEXTS),
)


@settings(shared_home_settings, max_examples=200)
@given(st.sampled_from(method_names()), st.lists(st.tuples(st.integers(0, 60), COMMANDS), max_size=12))
def test_any_order_of_commands_ends_and_replays_to_the_live_state(method, script):
    async def run_scenario():
        actual = []
        async with create_scripted_session(FlakyModel(), method=method, max_rounds=4) as session:
            start = session.state
            with session.listening(actual.append):
                session.ask("6 * 7?")
                for delay, command in script:
                    await drain_event_loop(delay)
                    session.send(command)
                session.send(SetMode(mode="free"))
                if session.state.turn.pause:
                    session.send(Resume())
                async with asyncio.timeout(60):
                    result = await session.run
        assert result.status != "error", result.note
        assert result.answer or result.status == "stopped"
        assert result.status == "stopped" or not session.state.turn.has_unseen_input
        assert load_session(session.path).state == session.state == reduce(fold, actual, start)

    asyncio.run(run_scenario())


@shared_home_settings
@given(POSITIONS)
def test_a_file_truncated_at_any_byte_resumes_without_repeating_calls(position):
    async def run_scenario():
        path = await create_saved_session(rounds=3)
        content = path.read_bytes()
        question_end = content.index(b'{"type":"call_started"')
        path.write_bytes(content[: question_end + (len(content) - question_end) * position // 1000])
        finished = {key for key, call in load_session(path).state.turn.calls.items() if call.ending == "stop"}
        model = ScriptedModel()
        async with open_session(path, model) as session:
            assert (await session.resume()).status == "solved"
        assert len(model.requests) == len(set(session.state.turn.calls) - finished)
        saved = load_session(path)
        assert (saved.corruption_error, saved.state) == (None, session.state)

    asyncio.run(run_scenario())


@shared_home_settings
@given(POSITIONS, st.binary(max_size=3) | st.sampled_from([b"null", b'"', b"9", b"\n"]))
def test_any_corruption_is_read_or_reported_without_a_crash(position, corrupt_bytes):
    path = asyncio.run(create_saved_session(rounds=2))
    content = path.read_bytes()
    header_end = content.index(b"\n") + 1
    at = header_end + (len(content) - header_end) * position // 1000
    path.write_bytes(content[:at] + corrupt_bytes + content[at + 1 :])
    saved = load_session(path)
    assert len(saved.events) >= content[:at].count(b"\n")
    assert reduce(fold, saved.events, State()) == saved.state


async def test_a_session_file_is_private_versioned_and_created_lazily(home):
    async with create_scripted_session(ScriptedModel()):
        pass
    assert not home.exists()
    path = await create_saved_session()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert json.loads(path.read_text().splitlines()[0])["version"] == 2


async def test_corruption_is_reported_and_the_file_is_unchanged():
    path = await create_saved_session(rounds=2)
    lines = path.read_bytes().splitlines(keepends=True)
    corrupt_content = b"".join([*lines[:12], b"garbage\n", *lines[12:]])
    path.write_bytes(corrupt_content)
    assert "line 13" in load_session(path).corruption_error
    async with open_session(path, ScriptedModel()) as session:
        assert (await session.resume()).status == "solved"
    assert session.path != path
    assert path.read_bytes() == corrupt_content
    assert any("corrupt at line 13" in entry.text for entry in session.state.turn.log)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a cds session"),
        (b'{"role": "user"}\n', "not a cds session"),
        (b"\x89PNG\x00", "not a cds session"),
        (b"[" * 100_000, "not a cds session"),
        (b'{"type":"cds_session","version":3,"id":"x"}\ntorn', "newer cds"),
    ],
)
def test_foreign_and_newer_files_are_rejected_and_unchanged(tmp_path, content, message):
    path = tmp_path / "other.jsonl"
    path.write_bytes(content)
    for operation in (load_session, Session.open, fork_session, delete_session):
        with pytest.raises(CdsError, match=message):
            operation(path)
    assert path.read_bytes() == content


async def test_a_session_saved_again_by_an_editor_reads_the_same():
    path = await create_saved_session()
    state = load_session(path).state
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert load_session(path).state == state
    async with open_session(path, ScriptedModel()) as session:
        await session.ask("Another")
    assert load_session(path).state == session.state


async def test_an_open_session_can_be_read_and_forked_but_not_written():
    async with create_scripted_session(ScriptedModel()) as session:
        await session.ask("6 * 7?")
        for write in (Session.open, delete_session, lambda path: rename_session(path, "x")):
            with pytest.raises(CdsError, match="open in another"):
                write(session.path)
        assert load_session(fork_session(session.path)).state.turn == session.state.turn


async def test_a_full_disk_is_reported_and_nothing_is_lost(monkeypatch):
    free_bytes = [700]

    class LimitedFile(FileIO):
        def write(self, data):
            if not free_bytes[0]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written = super().write(data[: free_bytes[0]])
            free_bytes[0] -= written
            return written

    monkeypatch.setattr(journal, "FileIO", LimitedFile)
    async with create_scripted_session(ScriptedModel()) as session:
        assert (await session.ask("6 * 7?")).status == "solved"
        assert sum("No space left" in entry.text for entry in session.state.turn.log) == 1
        free_bytes[0] = 10**9
    assert load_session(session.path).state == session.state


async def test_text_with_lone_surrogates_is_saved():
    model = ScriptedModel(
        work=[["Half \ud83d of it.\nFINAL ANSWER: 42"]], review=['{"solved":true,"critique":"\\ud83d"}']
    )
    async with create_scripted_session(model) as session:
        assert (await session.ask("bad \udcff byte")).answer == "42"
    assert load_session(session.path).state == session.state


async def test_follow_ups_see_questions_attachments_hints_and_answers_but_no_traces():
    model = ScriptedModel()
    async with create_scripted_session(model, instructions="Be terse.") as session:
        await session.ask("First?", [Attachment(name="a.txt", text="attached text")])
        session.send(Hint(text="my age is 40"))
        await session.run
        await session.ask("A mistake?")
        await session.ask("Second?", replace_last=True)
    actual = "\n".join(message.content for message in model.requests[-3].messages)
    assert all(
        text in actual for text in ("Be terse.", "First?", "attached text", "my age is 40", "42, since", "Second?")
    )
    assert not any(text in actual for text in ("Six sevens", "A mistake?"))
    assert [turn.replaced for turn in load_session(session.path).state.turns] == [False, True, False]


async def test_a_fork_keeps_a_prefix_drops_later_input_and_leaves_the_original():
    async with create_scripted_session(ScriptedModel()) as original:
        await original.ask("6 * 7?")
        original.send(Hint(text="a bad hint"))
        await original.run
    before = original.path.read_bytes()
    model = ScriptedModel()
    async with open_session(fork_session(original.path, round=1), model) as fork:
        fork.send(Hint(text="a good hint"))
        await fork.run
    assert (fork.state.turn.hints, model.call_names) == (["a good hint"], ["program", "work", "review"])
    assert (fork.state.parent.id, fork.state.parent.round) == (original.state.id, 1)
    assert original.path.read_bytes() == before
    with pytest.raises(CdsError, match="choose from 0 to 2"):
        fork_session(original.path, round=3)


async def test_a_fork_can_continue_with_another_method():
    model = ScriptedModel()
    async with open_session(fork_session(await create_saved_session(rounds=3), round=2), model) as fork:
        fork.settings = fork.settings.model_copy(update={"method": "direct"})
        assert (await fork.resume()).rounds == 3
    assert "Step 2 of 26." in model.get_last_messages("work")[0]


async def test_a_saved_session_cannot_raise_a_limit_or_obtain_an_api_key():
    remote_model = ModelSpec(id="scripted", api_base="http://127.0.0.1:9/v1")
    path = await create_saved_session(model=remote_model, max_cost=None)
    async with Session.open(path) as session:
        assert (session.settings.model.api_base, session.settings.model.key_variable) == (remote_model.api_base, None)
        assert session.settings.max_cost == 2
    async with Session.open(path, Settings(model=remote_model)) as session:
        assert session.settings.model.key_variable == "CDS_API_KEY"


async def test_sessions_are_listed_searched_renamed_found_and_deleted(home):
    first, second = (
        await create_saved_session("Why is Straße so long?"),
        await create_saved_session("Count the\nprimes"),
    )
    os.utime(first, (1, 1))
    assert [(s.title, s.status) for s in list_sessions()] == [
        ("Count the primes", "solved"),
        ("Why is Straße so long?", "solved"),
    ]
    assert [s.path for s in list_sessions("STRASSE since")] == [first]
    assert (find_session("last"), find_session(first.stem[:8])) == (second, first)
    rename_session(first, "Roads")
    assert [s.title for s in list_sessions("roads")] == ["Roads"]
    delete_session(first.stem)
    with pytest.raises(CdsError, match="No session"):
        find_session(first.stem)
    (home / "sessions" / "stray.jsonl").write_text("nonsense")
    assert sorted(s.status for s in list_sessions()) == ["solved", "unreadable"]


async def test_a_closed_session_can_be_opened_while_a_child_process_is_starting(monkeypatch):
    path, inherited = await create_saved_session(), []
    real_open = os.open

    def open_and_share(*arguments):
        descriptor = real_open(*arguments)
        inherited.append(os.dup(descriptor))  # A child inherits the descriptor between fork and exec.
        return descriptor

    monkeypatch.setattr(os, "open", open_and_share)
    for _ in range(2):
        async with Session.open(path) as session:
            assert session.state.turn.outcome.status == "solved"
    assert len(inherited) == 2
    for descriptor in inherited:
        os.close(descriptor)
