"""Send user input to the screen and read its rendered text."""

import asyncio
from contextlib import asynccontextmanager

from textual import events

from cds_engine import ModelPool
from cds_tui.config.preferences import get_config_path
from cds_tui.screen.app import CdsApp
from cds_tui.screen.launch import LaunchOptions
from tests.scripted import ScriptedModel, create_scripted_session

TIMEOUT_SECONDS = 60
UNSAFE_TEXT = "a [/x] b [/] [red]c \x1b[2J"
ESCAPED_TEXT = "a [/x] b [/] [red]c ␛[2J"


class ScreenDriver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self.composer = self.app.home.composer

    @property
    def chat(self):
        return self.app.home.front_end.chat

    def get_text(self, within=None):
        """Return the text of the screen, or of the widget that matches the selector `within`."""
        strips = self.app.screen._compositor.render_strips()
        if within:
            region = self.app.screen.query_one(within).region
            strips = [strip.crop(region.x, region.right) for strip in strips[region.y : region.bottom]]
        return "\n".join(strip.text for strip in strips)

    def get_normalized_text(self, within=None):
        """Return the rendered text without borders and line breaks."""
        return " ".join(self.get_text(within).replace("│", " ").split())

    async def wait_until(self, predicate):
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while not predicate():
                    await self.pilot.pause()
        except TimeoutError:
            raise AssertionError(f"Timed out after {TIMEOUT_SECONDS} s. The screen shows:\n{self.get_text()}") from None

    async def wait_for_text(self, *texts, within=None):
        await self.wait_until(lambda: all(text in self.get_normalized_text(within) for text in texts))

    async def wait_for_absence(self, text, within=None):
        await self.wait_until(lambda: text not in self.get_normalized_text(within))

    async def press_keys(self, *keys):
        await self.pilot.press(*keys)

    async def type_text(self, text):
        """Post all key events at once, as a terminal does for fast typing."""
        for character in text:
            self.app.post_message(events.Key({" ": "space", "\n": "enter"}.get(character, character), character))
        await self.pilot.pause()

    async def submit_line(self, line):
        await self.type_text(line + "\n")

    async def paste_text(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause()

    async def click_text(self, text):
        await self.wait_for_text(text)
        y, line = next((y, line) for y, line in enumerate(self.get_text().split("\n")) if text in line)
        await self.pilot.click(offset=(line.index(text), y))

    async def ask_question(self, question="What is 6 * 7?"):
        """Submit `question` and wait until the outcome is rendered."""
        turn_count = len(self.chat.state.turns)
        await self.submit_line(question)
        await self.wait_until(lambda: len(self.chat.state.turns) > turn_count and self.chat.state.turn.outcome)
        await self.wait_for_text("a follow-up")


@asynccontextmanager
async def open_screen(*models, size=(120, 40), session=None, replay=None, servers=(), **flags):
    """`model=None` simulates the first launch. Only the ports in `servers` are probed."""
    models = models or (ScriptedModel(),)
    flags = {"model": models[0].name, "retry_delay": 0, **flags}
    app = CdsApp(LaunchOptions(flags, session, replay, ModelPool(*models), servers))
    async with app.run_test(size=size, notifications=True) as pilot:
        user = ScreenDriver(pilot)
        await user.wait_until(lambda: app.home.front_end or app.exit_error)
        yield user


def write_config(text):
    get_config_path().parent.mkdir(parents=True, exist_ok=True)
    get_config_path().write_text(text)


async def create_saved_session(*questions, model=None):
    async with create_scripted_session(model or ScriptedModel()) as session:
        for question in questions:
            await session.ask(question)
    return session.path
