"""A harness for end-to-end runs against a fake server, over each provider route."""

import asyncio
import time
from collections import Counter

import pytest

from cds_engine import Session, Settings, events, load_session
from cds_engine.core.model_spec import ModelSpec
from tests.call_names import classify_http_call
from tests.fake_servers import Reply

API_KEY = "a-key-of-no-known-shape"
QUESTION, ANSWER = "What is 6 * 7?", "42, since 6 * 7 = 42."
INTERRUPTED_TEXT = "Half a reply that then breaks"
STALLED_TEXT = "Half a reply that then stalls"
ROUTES = {
    "openai": "openai/gpt-6.1-sol",
    "anthropic": "anthropic/claude-sonnet-5-5",
    "gemini": "gemini/gemini-3.8-flash",
    "ollama": "ollama/qwen3",
    "compatible": "openai/test",
}
parametrize_routes = pytest.mark.parametrize("route", ROUTES)
ignore_litellm_warnings = pytest.mark.filterwarnings("ignore:::litellm", "ignore:.*ReadOnly")


def build_faulty_reply(fault):
    """Return a reply that injects `fault`, after some thinking and text if the fault has a body."""
    if fault in ("failed", "refused"):
        return Reply(INTERRUPTED_TEXT, thinking="Lost thought", finish=fault)
    return Reply(STALLED_TEXT if fault == "stall" else INTERRUPTED_TEXT, thinking="Lost thought", fault=fault)


class FakeClock:
    """Advances the running event loop's clock, so that a timeout expires without waiting."""

    def __init__(self, monkeypatch):
        self._offset_seconds = 0
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + self._offset_seconds)

    def advance_time(self, seconds):
        self._offset_seconds += seconds


class FaultHarness:
    """Runs sessions against a fake server and records events. A stream ending in STALLED_TEXT times out at once."""

    def __init__(self, server, spec: ModelSpec, models, clock):
        self.server, self.spec, self.clock, self._models = server, spec, clock, models
        self.recorded_events = []
        self.session = None

    @property
    def turn(self):
        return self.session.state.turn

    @property
    def parts(self):
        """Call counts by name, without "program": that call is concurrent, so a failure may or may not cancel it."""
        return Counter(name for name in map(classify_http_call, self.server.calls) if name != "program")

    def disable_concurrency(self):
        """Advancing the clock would also time out every concurrent call and program."""
        self._models.get(self.spec).concurrent = False

    def get_calls(self, name):
        return [call for call in self.server.calls if classify_http_call(call) == name]

    @property
    def notes(self):
        return " ".join(event.text for event in self.get_events(events.Noted))

    def get_events(self, event_type):
        return [event for event in self.recorded_events if isinstance(event, event_type)]

    async def ask(self, question=QUESTION, *, concurrent_action=None, **settings):
        """`concurrent_action` is an async function that is awaited during the run."""
        self.session = Session(self._build_settings(settings), models=self._models)
        return await self._await_run(self.session.ask(question), concurrent_action)

    async def resume(self, **settings):
        """Reopen the session from its file, as a new process would, and resume it."""
        self._reopen_session(settings)
        return await self._await_run(self.session.resume(), None)

    async def follow_up(self, question, **settings):
        self._reopen_session(settings)
        return await self._await_run(self.session.ask(question), None)

    async def wait_for_text(self, text):
        while not any(text in call.text for call in self.turn.calls.values()):
            changed = asyncio.Event()
            with self.session.listening(lambda _, changed=changed: changed.set()):
                await changed.wait()

    def _build_settings(self, changes):
        return Settings(**{"model": self.spec, "retry_delay": 0, **changes})

    def _reopen_session(self, settings):
        self.session = Session.open(self.session.path, self._build_settings(settings), models=self._models)

    async def _await_run(self, run, concurrent_action):
        async with self.session:
            with self.session.listening(self._handle_event):
                if concurrent_action:
                    await concurrent_action()
                result = await run
        assert load_session(result.path).state == self.session.state
        assert API_KEY not in result.path.read_text()
        assert "Unexpected" not in result.note
        return result

    def _handle_event(self, event):
        self.recorded_events.append(event)
        if isinstance(event, events.Streamed) and self.turn.calls[event.key].text.endswith(STALLED_TEXT):
            asyncio.get_running_loop().call_soon(self.clock.advance_time, self.session.settings.timeout + 1)
