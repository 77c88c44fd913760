import resource
import signal
from contextlib import contextmanager

import pytest

from cds_engine import CdsError, load_session, sessions_folder
from tests.scripted import ScriptedModel


@contextmanager
def fail_file_writes():
    """Like a full disk, this allows creating a file but not writing to it."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("command", ["/new", "/fork"])
async def test_an_unsaved_conversation_stays_open_until_it_is_saved(create_chat, command):
    chat = create_chat(ScriptedModel(), method="direct")
    session = chat.session
    with fail_file_writes():
        await chat.submit_line("6 * 7?")
        await session.run
        with pytest.raises(CdsError, match="It stays open"):
            await chat.submit_line(command)
        assert chat.session is session
        assert list(sessions_folder().iterdir()) == []
    await chat.submit_line(command)
    assert chat.session is not session
    assert load_session(session.path).state == session.state
