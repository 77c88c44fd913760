import pytest

from cds_engine import ModelPool
from cds_tui.chat import Chat
from cds_tui.config import load_config


class FakeFrontEnd:
    """Records what a front end is asked to do."""

    def __init__(self):
        self.calls = []

    def list_theme_names(self):
        return ["dark", "light"]

    def get_last_argument(self, method):
        return [arguments for name, arguments in self.calls if name == method][-1][0]

    def __getattr__(self, name):
        return lambda *arguments: self.calls.append((name, arguments))


@pytest.fixture
async def create_chat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cds_tui.chat.commands.general.copy_to_system", lambda text: False)
    chats = []

    def create(model, *others, **flags):
        config = load_config({"model": model.name, "retry_delay": 0, **flags})
        chats.append(Chat(config, FakeFrontEnd(), models=ModelPool(model, *others)))
        return chats[-1]

    yield create
    for chat in chats:
        await chat.close()
