import asyncio
import re
from pathlib import Path

import pytest

from cds_engine import CdsError, ModelError, load_session
from cds_tui.chat import slash
from tests.scripted import FIRST_ACTION, WORK, Gate, ScriptedModel, build_profile_reply, build_unsolved_review


async def submit_lines(chat, *lines):
    """Submit each line, and wait for the run to end or pause."""
    for line in lines:
        await chat.submit_line(line)
        changed = asyncio.Event()
        with chat.session.listening(lambda _, changed=changed: changed.set()):
            while chat.session.running and not chat.turn.pause:
                changed.clear()
                await changed.wait()


async def test_text_is_a_hint_during_a_run_and_a_new_turn_after_it(create_chat):
    gate = Gate()
    model = ScriptedModel(work=[["Hmm. ", gate, WORK]])
    chat = create_chat(model)
    await chat.submit_line("6 * 7?")
    await gate.reached.wait()
    await chat.submit_line("first hint")
    await chat.submit_line("/usr/bin has the second")
    gate.open()
    await chat.session.run
    assert re.search("first hint.*/usr/bin has the second", model.get_last_messages("work")[1], re.DOTALL)
    await submit_lines(chat, "And 6 * 8?")
    assert [turn.question for turn in chat.state.turns] == ["6 * 7?", "And 6 * 8?"]


@pytest.mark.parametrize("name", slash.COMMANDS)
@pytest.mark.parametrize("asked", [False, True])
async def test_every_command_has_an_effect_or_raises(create_chat, name, asked):
    chat = create_chat(ScriptedModel())
    if asked:
        await submit_lines(chat, "6 * 7?")
    for argument in ("", "1", "no such thing", "9" * 5000, "²", "\x00"):
        before, calls = chat.state, len(chat.front_end.calls)
        try:
            await submit_lines(chat, f"/{name} {argument}")
        except CdsError:
            assert chat.state is before
        else:
            assert len(chat.front_end.calls) > calls


async def test_step_runs_one_round_at_a_time_until_resume(create_chat):
    gate = Gate()
    model = ScriptedModel(
        open=[[gate, build_profile_reply()]], review=[build_unsolved_review(answer=str(n)) for n in range(4)]
    )
    chat = create_chat(model)
    await chat.submit_line("6 * 7?")
    await gate.reached.wait()
    await chat.submit_line("/pause")
    gate.open()
    for rounds, line in enumerate(["/step", ""], 1):
        await submit_lines(chat, line)
        assert (model.call_names.count("work"), chat.turn.pause.reason) == (rounds, "step")
    await submit_lines(chat, "/resume")
    assert chat.turn.outcome.answered


async def test_action_replaces_the_pending_action_and_resumes(create_chat):
    model = ScriptedModel()
    chat = create_chat(model)
    await submit_lines(chat, "/mode step", "6 * 7?", "/action")
    assert chat.front_end.get_last_argument("set_input") == f"/action {FIRST_ACTION}"
    await submit_lines(chat, "/action Add six sevens")
    assert "Add six sevens" in model.get_last_messages("work")[0]
    assert chat.turn.outcome.status == "solved"


async def test_approving_after_leaving_step_mode_runs_to_the_end(create_chat):
    chat = create_chat(ScriptedModel(review=[build_unsolved_review()]))
    await submit_lines(chat, "/mode step", "6 * 7?", "/mode free", "")
    assert (chat.turn.outcome.status, len(chat.turn.rounds)) == ("solved", 2)


async def test_dismiss_takes_a_number_or_unambiguous_text(create_chat):
    chat = create_chat(
        ScriptedModel(review=[build_unsolved_review(verify=["case one", "case two", "the sign"])]), mode="step"
    )
    await submit_lines(chat, "6 * 7?", "")
    with pytest.raises(CdsError, match="2 targets match"):
        await chat.submit_line("/dismiss case")
    await submit_lines(chat, "/dismiss SIGN", "/dismiss 1")
    assert [target.text for target in chat.turn.targets] == ["case two"]


async def test_rewind_reaches_an_earlier_turn_in_a_copy_that_can_change_model(create_chat):
    other = ScriptedModel("other")
    chat = create_chat(ScriptedModel(review=[build_unsolved_review()]), other)
    await submit_lines(chat, "6 * 7?", "And 6 * 8?")
    original, content = chat.session.path, chat.session.path.read_bytes()
    await submit_lines(chat, "/rewind 1:1", "/model other", "/hint use addition", "/compare")
    assert [(turn.question, len(turn.rounds)) for turn in chat.state.turns] == [("6 * 7?", 2)]
    assert other.call_names == ["program", "work", "review"]
    assert "use addition" in other.get_last_messages("work")[0]
    assert original.read_bytes() == content
    assert chat.front_end.get_last_argument("show_comparison") == load_session(original).state


async def test_fork_with_a_hint_runs_on_the_model_now_chosen(create_chat):
    other = ScriptedModel("other")
    chat = create_chat(ScriptedModel(), other)
    await submit_lines(chat, "6 * 7?", "/model other", "/fork 0 count on fingers")
    assert chat.state.parent.round == 0
    assert "count on fingers" in other.get_last_messages("work")[0]


async def test_an_invalid_rewind_does_not_stop_the_run(create_chat):
    chat = create_chat(ScriptedModel(), mode="step")
    await submit_lines(chat, "6 * 7?")
    with pytest.raises(CdsError, match="no round 5"):
        await chat.submit_line("/rewind 5")
    assert chat.session.running


async def test_retry_resumes_a_failed_run_and_repeats_an_answered_question(create_chat):
    other = ScriptedModel("other")
    chat = create_chat(ScriptedModel(review=[ModelError("The key is wrong.")]), other)
    await submit_lines(chat, "6 * 7?", "/model other")
    assert chat.front_end.get_last_argument("show") == "The next run uses other."
    await submit_lines(chat, "/retry")
    assert other.call_names == ["review"]
    await submit_lines(chat, "/retry")
    assert [turn.replaced for turn in chat.state.turns] == [True, False]


async def test_edit_replaces_the_last_question_and_keeps_its_files(create_chat):
    Path("a.txt").write_text("six")
    chat = create_chat(ScriptedModel(), mode="step")
    await submit_lines(chat, "/attach a.txt", "6 * 7?", "/edit")
    assert chat.front_end.get_last_argument("set_input") == "/edit 6 * 7?"
    await submit_lines(chat, "/edit 6 * 8?")
    assert chat.state.earlier[0].replaced
    assert (chat.turn.question, chat.turn.attachments[0].text) == ("6 * 8?", "six")


async def test_a_missing_file_sends_nothing_and_keeps_pending_attachments(create_chat):
    Path("a.txt").write_text("six")
    chat = create_chat(ScriptedModel())
    await chat.submit_line("/attach a.txt")
    with pytest.raises(CdsError, match=r"gone\.txt: there is no such file"):
        await chat.submit_line("Read @gone.txt")
    assert chat.state.turn is None
    await submit_lines(chat, "Read it", "Again")
    assert [len(turn.attachments) for turn in chat.state.turns] == [1, 0]


async def test_a_pasted_mention_stays_text_with_a_notice(create_chat):
    Path("secret.txt").write_text("hunter2")
    chat = create_chat(ScriptedModel())
    await chat.submit_line("Sum up: see @secret.txt", pasted=["see @secret.txt"])
    assert chat.turn.attachments == ()
    assert "stays text" in chat.front_end.get_last_argument("show")


async def test_copy_takes_the_source_from_the_log(create_chat):
    answer = "$\\{a\\,b\\}$ and \\(p*q*r\\)\n```py\nx = 1\n```\n```\ny = 2\n```"
    chat = create_chat(ScriptedModel(open=[build_profile_reply(kind="text")], work=[answer]))
    await submit_lines(chat, "Write it", "/copy")
    assert chat.front_end.get_last_argument("copy") == answer
    await submit_lines(chat, "/copy 2")
    assert chat.front_end.get_last_argument("copy") == "y = 2"
    with pytest.raises(CdsError, match="the answer has 2"):
        await chat.submit_line("/copy 3")


async def test_switching_models_keeps_the_custom_api_base(create_chat):
    chat = create_chat(ScriptedModel())
    await submit_lines(chat, "/model openai/a http://own.invalid/v1", "/model openai/b", "/new")
    assert (chat.settings.model.id, chat.settings.model.api_base) == ("openai/b", "http://own.invalid/v1")


async def test_an_unnamed_session_can_be_found_opened_and_exported(create_chat):
    chat = create_chat(ScriptedModel())
    await submit_lines(chat, "Six sevens?")
    first = chat.state.id
    await submit_lines(chat, "/new")
    assert [completion.text for completion in chat.complete_line("/open sevens")] == [first]
    await submit_lines(chat, f"/open {first[:5]}", "/export json my file.txt")
    assert first in Path("my file.txt").read_text()


async def test_export_includes_attachment_text_only_with_the_full_flag(create_chat):
    Path("pay.csv").write_text("Ada,90000")
    commands = ("/export a.md", "/export --full b.md", "/export html c.html --full")
    await submit_lines(create_chat(ScriptedModel()), "Sum @pay.csv", *commands)
    assert ["Ada,90000" in Path(name).read_text() for name in ("a.md", "b.md", "c.html")] == [False, True, True]


async def test_rounds_of_every_turn_are_offered(create_chat):
    chat = create_chat(ScriptedModel())
    await submit_lines(chat, "6 * 7?", "And 6 * 8?")
    assert [completion.text for completion in chat.complete_line("/rewind ")] == ["0", "1", "1:0", "1:1"]
