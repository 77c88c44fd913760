import socket

from cds_engine import Loading, LocalServer
from cds_tui.config.preferences import read_config
from tests.fake_servers import FakeServer
from tests.screen.driver import open_screen
from tests.scripted import Gate, ScriptedModel


class DownloadingModel(ScriptedModel):
    """A fake embedded model whose download blocks on a gate."""

    def __init__(self, name="local"):
        super().__init__(name)
        self.download = Gate()

    async def prepare(self, report):
        report(Loading("Downloading the model", 0.4))
        await self.download.wait_until_opened()


async def test_enter_selects_the_embedded_model_on_first_launch(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    model = DownloadingModel()
    async with open_screen(model, model=None, size=(80, 24)) as user:
        await user.wait_for_text("❯ local", "downloads 2.5 GB once", "ANTHROPIC_API_KEY", within="#trace")
        assert not model.download.reached.is_set()
        await user.press_keys("enter")
        await user.wait_for_text("Downloading the model 40%", "pick an example")
        assert read_config() == {"model": "local"}
        await user.type_text("keys still work")
        await user.wait_for_text("keys still work")


async def test_a_question_on_first_launch_uses_the_highlighted_model():
    async with open_screen(ScriptedModel("local"), model=None) as user:
        await user.type_text("What is")
        await user.wait_for_text("❯ local")
        await user.ask_question(" 6 * 7?")
        await user.wait_for_text("❯ What is 6 * 7?", "solved")


async def test_a_local_server_is_listed_and_saved_as_the_default(monkeypatch):
    with FakeServer(script="Hello there.", models=("tiny",)) as server:
        servers = [LocalServer("LM Studio", "lm_studio/", server.url, "LM_STUDIO")]
        monkeypatch.setenv("LM_STUDIO_API_BASE", server.url)
        async with open_screen(model=None, servers=servers, method="direct") as user:
            await user.wait_for_text("lm_studio/tiny", server.url)
            await user.press_keys("down", "enter")
            await user.ask_question("hi")
            await user.wait_for_text("Hello there.")
    assert read_config() == {"model": "lm_studio/tiny"}


async def test_the_model_menu_shows_the_download_size_on_the_smallest_screen(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    async with open_screen(size=(80, 24)) as user:
        await user.wait_for_text("how risky the work looks.", within="#metrics")
        await user.submit_line("/model")
        await user.wait_for_text("type any model id", "downloads 2.5 GB once", "ANTHROPIC_API_KEY")


async def test_a_configured_model_is_preloaded_before_the_first_question():
    model = DownloadingModel("mine")
    async with open_screen(model) as user:
        await user.wait_until(model.download.reached.is_set)


async def test_no_download_starts_without_user_input():
    model = DownloadingModel()
    async with open_screen(model) as user:
        await user.wait_until(lambda: [worker.group for worker in user.app.workers] == ["chat"])
        assert not model.download.reached.is_set()
        await user.submit_line("hi")
        await user.wait_for_text("Downloading the model 40%")


async def test_an_unreachable_server_is_reported_and_the_question_is_preserved():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        async with open_screen(model="openai/test", api_base=f"http://{address}/v1", retries=0) as user:
            await user.submit_line("hi")
            await user.wait_for_text("❯ hi", address, "^r retry")


class WarmingModel(ScriptedModel):
    def __init__(self):
        super().__init__()
        self.warm_up_gate = Gate()

    async def warm(self, prefix):
        await self.warm_up_gate.wait_until_opened()


async def test_typing_warms_up_the_model_without_blocking_input_or_exit():
    model = WarmingModel()
    async with open_screen(model) as user:
        await user.submit_line("/cost")
        await user.wait_for_text("Nothing has been spent")
        assert not model.warm_up_gate.reached.is_set()
        await user.type_text("What is")
        await user.wait_until(model.warm_up_gate.reached.is_set)
        await user.type_text(" 6 * 7?")
        await user.wait_for_text("What is 6 * 7?")


async def test_the_model_menu_highlights_the_current_model_and_preserves_its_api_base():
    with FakeServer() as server:
        async with open_screen(model="openai/test", api_base=server.url) as user:
            await user.submit_line("/model")
            await user.wait_for_text(f"in use at {server.url}")
            await user.press_keys("enter")
            await user.wait_for_absence("in use at")
            assert (user.chat.settings.model.id, user.chat.settings.model.api_base) == ("openai/test", server.url)


async def test_the_model_menu_leaves_the_settings_file_unchanged(home):
    home.mkdir(exist_ok=True)
    text = '[model]\nid = "scripted"\nmax_output = 999\n'
    (home / "config.toml").write_text(text)
    async with open_screen(ScriptedModel(), ScriptedModel("other"), model=None) as user:
        await user.press_keys("ctrl+l")
        await user.wait_for_text("type any model id")
        await user.type_text("other")
        await user.press_keys("enter")
        await user.wait_until(lambda: user.chat.settings.model.id == "other")
    assert (home / "config.toml").read_text() == text
