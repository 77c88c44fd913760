"""Sessions and settings that commit af80efc wrote must work in every later version. Never regenerate the fixtures."""

import json
import shutil
from pathlib import Path

import pytest

from cds_engine import ModelPool, Session, fork_session, list_sessions, load_session, rename_session, sessions_folder
from cds_tui.config import load_config
from cds_tui.config.preferences import load_preferences
from tests.cli.conftest import run_cds
from tests.methods.helpers import HintAwareModel

FIXTURES = Path(__file__).parents[1] / "fixtures" / "af80efc"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.jsonl"))
INTERRUPTED = [name for name in NAMES if name.startswith("interrupted")]
FINISHED = [name for name in NAMES if name not in INTERRUPTED]


def install_fixture(name):
    source = FIXTURES / f"{name}.jsonl"
    sessions_folder().mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, sessions_folder() / f"{read_records(source)[0]['id']}.jsonl"))


def read_records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def remove_settings(record):
    """Options may be renamed or removed between versions, so they are compared separately."""
    return {key: value for key, value in record.items() if key != "settings"}


@pytest.mark.parametrize("name", NAMES)
def test_every_event_and_field_is_read(name):
    path = install_fixture(name)
    saved, records = load_session(path), read_records(path)
    assert saved.corruption_error is None
    actual = [remove_settings(event.model_dump(mode="json", exclude_unset=True)) for event in saved.events]
    assert actual == [remove_settings(record) for record in records]
    stored = [record["settings"] for record in records if "settings" in record][-1]
    settings = saved.state.turn.settings
    assert (settings.method, settings.model.id, settings.verify) == (stored["method"], "scripted", "auto")
    [listing] = list_sessions()
    assert (listing.title, listing.turns) == (saved.state.title, len(saved.state.turns))
    assert listing.status == ("unfinished" if name in INTERRUPTED else "solved")


@pytest.mark.parametrize("name", INTERRUPTED)
async def test_an_interrupted_session_resumes_without_repeating_finished_calls(name):
    path, model = install_fixture(name), HintAwareModel()
    finished_keys = {key for key, call in load_session(path).state.turn.calls.items() if call.ending}
    async with Session.open(path, models=ModelPool(model)) as session:
        result = await session.resume()
    assert (result.answered, result.short_answer) == (True, "42")
    assert load_session(path).state == session.state
    # The `cds` loop changes between versions, so it may continue in a new round.
    if session.settings.method != "cds":
        assert len(model.requests) == len(session.state.turn.calls.keys() - finished_keys)


@pytest.mark.parametrize("name", FINISHED)
async def test_a_finished_session_needs_no_call_and_takes_a_follow_up(name):
    path, model = install_fixture(name), HintAwareModel()
    expected = load_session(path).state.turn
    async with Session.open(path, models=ModelPool(model)) as session:
        assert ((await session.resume()).answer, model.requests) == (expected.outcome.answer, [])
        assert (await session.ask("Please say it again.")).answered
    assert any(expected.question in message.content for request in model.requests for message in request.messages)


@pytest.mark.parametrize("round_number", [0, 1, None])
@pytest.mark.parametrize("name", NAMES)
async def test_a_fork_has_the_original_lines_and_reaches_an_answer(name, round_number):
    path = install_fixture(name)
    fork_path = fork_session(path, round_number)
    assert set(fork_path.read_bytes().splitlines()[1:]) <= set(path.read_bytes().splitlines())
    async with Session.open(fork_path, models=ModelPool(HintAwareModel())) as fork:
        assert (await fork.resume()).answered
    assert path.read_bytes() == (FIXTURES / f"{name}.jsonl").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_replay_and_every_export_show_the_question_and_the_work(name):
    path = install_fixture(name)
    expected_work = load_session(path).state.turn.get_chunks()[0].text.splitlines()[0].rpartition("* ")[2]
    formats = [("export", path, "--format", each) for each in ("markdown", "html", "json", "jsonl")]
    for arguments in (("replay", path), *formats):
        result = run_cds(*arguments)
        assert result.exit_code == 0, result.stderr
        assert load_session(path).state.turn.question in result.stdout
        assert expected_work in result.stdout


def test_steering_forks_and_attachments_keep_their_meaning():
    steered, forked, chat = (
        load_session(FIXTURES / f"{name}.jsonl").state for name in ("steered", "forked", "multi-turn")
    )
    assert (steered.title, steered.turn.hints) == ("Six sevens", ["Count by rows."])
    assert (steered.turn.rounds[1].action, steered.turn.outcome.evidence) == ("Add seven six times.", "checked")
    assert [target.text for target in steered.turn.targets if target.pinned] == ["the last digit"]
    assert (forked.parent.id, forked.parent.round, forked.turn.inherited_rounds) == (steered.id, 1, 1)
    assert [turn.replaced for turn in chat.turns] == [False, False, True, False]
    assert chat.turns[1].attachments[0].text == "A crate has 6 rows of 7 jars, each ½ l."


async def test_the_header_declares_format_2_once_a_run_is_appended():
    path = install_fixture("interrupted-direct")
    original = path.read_bytes()
    rename_session(path, "A title")
    assert [read_records(each)[0]["version"] for each in (path, fork_session(path))] == [1, 1]
    async with Session.open(path, models=ModelPool(HintAwareModel())) as session:
        await session.resume()
    assert path.read_bytes().startswith(original.replace(b'"version":1', b'"version":2', 1))


def test_a_full_config_file_loads(home):
    home.mkdir()
    shutil.copy(FIXTURES / "config.toml", home)
    settings, preferences = load_config().settings, load_preferences()
    model = settings.model
    assert (model.id, model.api_base, model.key_variable) == (
        "openai/qwen3-32b",
        "http://localhost:8080/v1",
        "WORK_KEY",
    )
    assert (model.prices.cached_input, settings.max_cost, settings.max_seconds) == (0.05, 0.5, None)
    assert (settings.tiers[1].examples, settings.roles["profiler"].threads) == (True, 2)
    assert (settings.loop.extra_attempts, settings.loop.extra_rounds, settings.loop.risk_spike) == (3, 1, 0.5)
    assert settings.method_options["meta-r1"]["trigger"] == "periodic"
    assert (preferences.theme, preferences.bell, preferences.keys) == ("light", False, {"answer": "ctrl+b"})
