"""A fake model with scripted replies, so that tests need no server and no sleeps."""

import asyncio
import json
from itertools import repeat

from cds_engine import End, Model, ModelPool, Session, Settings, Text, Usage
from cds_engine.runtime.templates import load_prompt_data
from tests.call_names import classify_http_call, classify_request

WORK = "Six sevens are 6 * 7 = 42.\nFINAL ANSWER: 42, since 6 * 7 = 42."
WRITE_UP = "The answer is 42."
FIRST_ACTION = load_prompt_data("actions")["start"]


def build_profile_reply(**changes):
    demand = ["quantitative 4", "logic 3", "reading 2", "attention 2", "writing 1"]
    return json.dumps({"kind": "problem", "demand": demand, **changes})


def build_review_reply(**changes):
    residuals = {"quantitative": 0, "logic": 0, "reading": 0, "attention": 0}
    risks = {"uncertainty": 0.1, "loop": 0, "contradiction": 0}
    return json.dumps({"solved": True, **risks, "left": residuals, **changes})


def build_unsolved_review(**changes):
    residuals = {"quantitative": 3, "logic": 2, "reading": 1, "attention": 0}
    return build_review_reply(
        **{"solved": False, "uncertainty": 0.6, "left": residuals, "action": "Check the product.", **changes}
    )


def build_report_reply(**changes):
    return json.dumps({"progress": 1, "correct": 1, "followed": 1, "solved": True, **changes})


def build_plan_reply(difficulty):
    return json.dumps({"knowns": ["six", "seven"], "goal": "their product", "difficulty": difficulty})


def build_comparison_reply(first="", second="", *, same):
    return json.dumps({"first": first, "second": second, "same": same})


DEFAULTS = {
    "open": build_profile_reply(),
    "work": WORK,
    "review": build_review_reply(),
    "write_up": WRITE_UP,
    "attempt": "Seven sixes make 42.\nFINAL ANSWER: 42\nIt is 7 * 6.",
    "program": "```python\nprint(6 * 7)\n```",
    "target_programs": "NONE",
    "scores": json.dumps({"scores": {"quantitative_reasoning": 4, "logical_reasoning": 3, "attention_scan": 2}}),
    "paper_review": build_review_reply(answer_candidate="42"),
    "steering": json.dumps({"next_action": "Multiply the two numbers."}),
    "residuals": json.dumps({"residuals": {"quantitative_reasoning": 1}}),
    "rate": '{"rating":"sure"}',
    "report": build_report_reply(),
    "propose": '{"strategy":"Add seven to itself six times."}',
    "plan": build_plan_reply("medium"),
    "check": '{"verdict":"ok"}',
}
"""The replies of runs that solve 6 * 7. A test must script any other call, such as "again", "compare" or "critic"."""

script_errors = []
"""The engine reports an exception as a run's error, so a fixture in conftest.py fails the test from this list."""


def fail_test(message):
    script_errors.append(message)
    raise AssertionError(message)


class Script:
    """`Script(work=[first, second])` gives each call name its replies in order, and then its entry in DEFAULTS.

    It is also a fake server's script.
    """

    def __init__(self, **replies):
        self._replies = {name: iter(sequence) for name, sequence in replies.items()}

    def __call__(self, call):
        return self.take_reply(classify_http_call(call))

    def take_reply(self, name, defaults=DEFAULTS):
        reply = next(self._replies.get(name, iter(())), defaults.get(name))
        return fail_test(f"Unexpected call: no reply is scripted for {name!r}.") if reply is None else reply


def build_direct_script():
    """A fake server's script for the method `direct` and for `cds doctor`, which use no prompt template."""
    return Script(untemplated=repeat(WORK))


class Gate:
    """Blocks a reply's stream until the test calls `open`."""

    def __init__(self):
        self.reached = asyncio.Event()
        self._opened = asyncio.Event()

    def open(self):
        self._opened.set()

    async def wait_until_opened(self):
        self.reached.set()
        await self._opened.wait()


class ScriptedModel(Model):
    """`ScriptedModel(work=[first, second], review=[third])` replies by call name in order, then from DEFAULTS.

    A reply is a step or a list of steps: text, a Thought, an End, a Gate, or an error to raise.
    """

    def __init__(self, name="scripted", **replies):
        self.name = name
        self.requests = []
        self.script = Script(**replies)

    @property
    def call_names(self):
        return [classify_request(request) for request in self.requests]

    def get_last_messages(self, part):
        """Return the last message of each request whose call name is `part`."""
        return [r.messages[-1].content for r, name in zip(self.requests, self.call_names, strict=True) if name == part]

    def get_transcripts(self, name):
        """The text of all messages of each request with this call name."""
        return [join_messages(request) for request in self.requests if classify_request(request) == name]

    def get_reply(self, part, request):
        return self.script.take_reply(part)

    def price(self, usage):
        return usage.tokens / 1e6

    async def stream(self, request):
        roles = [message.role for message in request.messages if message.role != "system"]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            fail_test(f"The message roles do not alternate: {roles}.")
        self.requests.append(request)
        reply = self.get_reply(classify_request(request), request)
        for step in reply if isinstance(reply, list) else [reply]:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Gate):
                await step.wait_until_opened()
            else:
                yield Text(step) if isinstance(step, str) else step
                if isinstance(step, End):
                    return
        yield End(usage=Usage(fresh_input=100, cached_input=50, output=10, cost=0.001))


def join_messages(request):
    return "\n".join(message.content for message in request.messages)


def create_scripted_session(model, /, *other_models, attended=True, **settings):
    session_settings = Settings(**{"model": model.name, "retry_delay": 0, **settings})
    return Session(session_settings, models=ModelPool(model, *other_models), attended=attended)


async def wait_until(session, predicate):
    """Wait until `predicate` is true for the session's current turn."""
    while not predicate(session.state.turn):
        changed = asyncio.Event()
        with session.listening(lambda _, changed=changed: changed.set()):
            await changed.wait()


async def drain_event_loop(iteration_count=100):
    """Yield to the event loop `iteration_count` times, so that ready tasks run without waiting for timers."""
    for _ in range(iteration_count):
        await asyncio.sleep(0)
