import pytest

from cds_engine import (
    CdsError,
    Dismiss,
    FixEffort,
    Force,
    Hint,
    Pause,
    Pin,
    Resume,
    RewriteAction,
    Stop,
    Thought,
    events,
    load_session,
)
from cds_engine.runtime.templates import load_prompt_data
from tests.scripted import (
    DEFAULTS,
    FIRST_ACTION,
    WORK,
    WRITE_UP,
    Gate,
    ScriptedModel,
    build_profile_reply,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
    drain_event_loop,
    wait_until,
)


async def test_pause_applies_immediately_and_lets_the_call_in_flight_finish():
    gate = Gate()
    model = ScriptedModel(work=[["Six sevens", gate, " are 42.\nFINAL ANSWER: 42"]])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        run.send(Pause())
        assert session.state.turn.phase == "paused"
        gate.open()
        await wait_until(session, lambda turn: not turn.in_flight)
        await drain_event_loop()
        assert model.call_names == ["open", "program", "work"]
        run.send(Resume())
        assert (await run).answer == "42"


async def test_an_edit_while_paused_interrupts_the_chunk_and_reaches_the_next_round():
    gate = Gate()
    model = ScriptedModel(
        work=[["Only even n count", gate, "never sent"]], review=[build_review_reply(checks={"1": "passed"})]
    )
    async with create_scripted_session(model) as session:
        run = session.ask("How many n?")
        await gate.reached.wait()
        run.send(Pause())
        run.send(Pin(kind="verify", text="n = 1"))
        run.send(Resume())
        result = await run
        turn = session.state.turn

    assert model.call_names == ["open", "program", "work", "program", "work", "review", "target_programs"]
    assert (turn.get_chunks(1)[0].text, turn.get_chunks(1)[0].ending) == ("Only even n count", "cut")
    assert "Only even n count" in [message.content for message in model.requests[4].messages]
    assert "n = 1" in model.get_last_messages("work")[1]
    assert [(t.text, t.pinned, t.status, t.used_in) for t in turn.targets] == [("n = 1", True, "passed", 2)]
    assert (result.status, result.usage.estimated) == ("solved", True)


async def test_a_chunk_with_only_thinking_is_not_interrupted():
    gate = Gate()
    model = ScriptedModel(work=[[Thought("Let me see"), gate, WORK]])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        for command in (Pause(), Hint(text="in base ten"), Resume()):
            run.send(command)
        await drain_event_loop()
        gate.open()
        await run
        assert session.state.turn.get_chunks(1)[0].ending == "stop"
    assert "in base ten" in model.get_last_messages("work")[1]


async def test_two_hints_in_one_round_reach_the_next_in_order_and_once():
    gate = Gate()
    model = ScriptedModel(work=[[gate, WORK]], review=[build_review_reply(), build_unsolved_review()])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        run.send(Hint(text="first hint"))
        run.send(Hint(text="second hint"))
        gate.open()
        await run
        used = [(entry.text, entry.used_in) for entry in session.state.turn.log if entry.kind == "hint"]
    _, second, third = model.get_last_messages("work")
    assert second.index("first hint") < second.index("second hint")
    assert "first hint" not in third
    assert used == [("first hint", 2), ("second hint", 2)]


async def test_user_edits_persist_when_the_evaluator_replaces_its_lists():
    lists = {"missing": ["the base"], "verify": ["the sign", "the size"]}
    model = ScriptedModel(
        review=[
            build_unsolved_review(**lists),
            build_unsolved_review(**lists),
            build_review_reply(verify=["The size."]),
        ]
    )
    async with create_scripted_session(model, mode="step") as session:
        run = session.ask("6 * 7?")
        await wait_until(session, lambda turn: turn.pause)
        run.send(Resume())
        await wait_until(session, lambda turn: turn.pause)
        run.send(Dismiss(kind="verify", text="the size"))
        run.send(Pin(kind="verify", text="the sign of the product", replaces="the sign"))
        run.send(events.SetMode(mode="free"))
        run.send(Resume())
        await run
        assert [(t.text, t.pinned) for t in session.state.turn.targets] == [("the sign of the product", True)]
    assert "Missing: the base" in model.get_last_messages("work")[2]
    assert "the size" not in model.get_last_messages("work")[2]
    assert "the sign of the product" in model.get_last_messages("work")[2]


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("part", ["open", "work", "review"])
async def test_force_cancels_the_call_in_flight_and_makes_one_more(part, paused):
    gate = Gate()
    model = ScriptedModel(**{part: [["So far 6 * 7", gate]]})
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        calls = len(model.requests)
        if paused:
            run.send(Pause())
        run.send(Force())
        assert session.state.turn.phase == "forced"
        result = await run
    assert (result.status, result.answer) == ("forced", WRITE_UP)
    assert model.call_names[calls:] == ["write_up"]
    assert any("So far" in message.content for message in model.requests[-1].messages) == (part == "work")


async def test_a_second_forced_answer_receives_the_intervening_hint():
    gates = [Gate(), Gate()]
    model = ScriptedModel(work=[["One", gates[0]], ["Two", gates[1]]], write_up=["First.", "Second."])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gates[0].reached.wait()
        run.send(Force())
        await run
        session.send(Hint(text="be exact"))
        await gates[1].reached.wait()
        session.send(Force())
        assert (await session.run).answer == "Second."
    assert "be exact" in model.get_last_messages("write_up")[1]


async def test_stop_keeps_the_text_and_the_chat_continues():
    gate = Gate()
    model = ScriptedModel(work=[["Half a thought", gate]])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        run.send(Stop())
        assert (await run).status == "stopped"
        assert (await session.ask("And 7 * 6?")).status == "solved"
    assert load_session(session.path).state.earlier[0].get_chunks()[0].text == "Half a thought"


async def test_a_finished_run_reopens_without_repeating_calls():
    model = ScriptedModel(
        work=[WORK, "In base 13 it is 33.\nFINAL ANSWER: 33"],
        program=[DEFAULTS["program"], "```python\nprint(f'{6 * 7 // 13}{6 * 7 % 13}')\n```"],
    )
    async with create_scripted_session(model, max_rounds=1) as session:
        await session.ask("6 * 7?")
        session.send(Hint(text="use base 13"))
        result = await session.run
        assert [outcome.answer for outcome in session.state.turn.answers.values()] == ["42, since 6 * 7 = 42.", "33"]
    assert model.call_names == ["open", *["program", "work", "review"] * 2]
    assert (result.answer, result.evidence, result.rounds) == ("33", "checked", 2)


async def test_a_hint_during_the_write_up_keeps_the_run_from_ending():
    gate = Gate()
    model = ScriptedModel(work=["It is 42."], write_up=[[gate, "42"]])
    async with create_scripted_session(model) as session:
        run = session.ask("6 * 7?")
        await gate.reached.wait()
        run.send(Hint(text="show the product"))
        gate.open()
        assert sum([isinstance(event, events.Finished) async for event in run]) == 1
    assert "show the product" in model.get_last_messages("work")[1]


async def test_step_mode_lets_the_user_rewrite_the_action_and_fix_the_effort():
    model = ScriptedModel()
    async with create_scripted_session(model, mode="step") as session:
        run = session.ask("6 * 7?")
        await wait_until(session, lambda turn: turn.pause)
        assert (session.state.turn.rounds[0].action, model.call_names) == (FIRST_ACTION, ["open"])
        for command in (RewriteAction(text="Add seven six times."), FixEffort(tier=5), Resume()):
            run.send(command)
        await run
    assert "Add seven six times." in model.get_last_messages("work")[0]
    assert load_prompt_data("tiers")["5"]["verification"] in model.get_last_messages("work")[0]


async def test_risk_mode_pauses_only_on_a_spike():
    model = ScriptedModel(
        review=[
            build_unsolved_review(contradiction=0.3),
            build_unsolved_review(contradiction=0.8),
            build_unsolved_review(contradiction=0.7),
        ]
    )
    async with create_scripted_session(model, mode="risk", loop={"repeats": 9}) as session:
        pauses = []
        async for event in (run := session.ask("6 * 7?")):
            if isinstance(event, Pause):
                pauses.append((event.reason, len(session.state.turn.rounds)))
                run.send(Resume())
    assert pauses == [("risk", 3)]


async def test_the_run_asks_for_a_private_fact_and_a_hint_answers_it():
    model = ScriptedModel(open=[build_profile_reply(ask="How old are you?")])
    async with create_scripted_session(model) as session:
        run = session.ask("When can I retire?")
        await wait_until(session, lambda turn: turn.pause and turn.pause.reason == "question")
        run.send(Hint(text="I am 40"))
        assert (await run).rounds == 1
    assert "I am 40" in model.get_last_messages("work")[0]


async def test_an_unattended_run_never_pauses_and_the_worker_must_assume():
    model = ScriptedModel(open=[build_profile_reply(ask="How old are you?")])
    async with create_scripted_session(model, attended=False, mode="step") as session:
        assert (await session.ask("When can I retire?")).status == "solved"
    assert "state the assumption" in model.get_last_messages("work")[0]


async def test_steering_before_any_question_and_asking_during_a_run_are_rejected():
    async with create_scripted_session(ScriptedModel()) as session:
        with pytest.raises(CdsError, match="Ask a question first"):
            session.send(Hint(text="too early"))
        session.ask("6 * 7?")
        with pytest.raises(CdsError, match="in progress"):
            session.ask("another")
