import base64
import stat

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cds_tui.chat.clipboard import build_copy_sequence
from cds_tui.chat.history import HistoryEntry, add_to_history, get_history_path, load_history
from tests.cli.conftest import run_cds
from tests.scripted import ScriptedModel, create_scripted_session


def test_history_is_private_and_skips_a_truncated_line():
    add_to_history("one")
    add_to_history("one")
    with get_history_path().open("ab") as file:
        file.write(b'\n[1]\n\xff\n{"text": "to')
    add_to_history("two\nsee @x", pasted=["see @x"])
    assert load_history() == [HistoryEntry("one"), HistoryEntry("two\nsee @x", ("@x",))]
    assert stat.S_IMODE(get_history_path().stat().st_mode) == 0o600


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text().filter(str.strip))
def test_any_text_round_trips(text):
    add_to_history(text)
    assert load_history()[-1].text == text


def test_copied_text_cannot_end_its_own_sequence():
    text = "é\a\x1b[2J"
    payload = build_copy_sequence(text).removeprefix("\x1b]52;c;").removesuffix("\a")
    assert base64.b64decode(payload, validate=True).decode() == text


async def test_deleting_a_session_removes_its_history_entries():
    async with create_scripted_session(ScriptedModel()) as session:
        await session.ask("a secret")
    add_to_history("a secret", session=session.state.id)
    add_to_history(f'about it, "session": "{session.state.id}"}}', session="another")
    assert run_cds("delete", session.state.id[:6]).exit_code == 0
    assert not session.path.exists()
    assert b"secret" not in get_history_path().read_bytes()
    assert len(load_history()) == 1
    assert stat.S_IMODE(get_history_path().stat().st_mode) == 0o600
