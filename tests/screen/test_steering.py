from cds_engine import End, ModelError, Thought
from cds_tui.chat.history import load_history
from tests.screen.driver import open_screen
from tests.scripted import (
    FIRST_ACTION,
    WRITE_UP,
    Gate,
    ScriptedModel,
    build_profile_reply,
    build_review_reply,
    build_unsolved_review,
)


def create_blocked_model(**replies):
    """Return a model that blocks in the middle of its first chunk, and the gate that releases it."""
    gate = Gate()
    return ScriptedModel(work=[["Half a thought", gate, " and the rest.\nFINAL ANSWER: 42."]], **replies), gate


async def test_a_question_fills_the_three_panes_and_ends_in_an_answer():
    model = ScriptedModel(
        work=["FINAL ANSWER: 41"],
        review=[build_unsolved_review(verify=["the product"], missing=["the base"]), build_review_reply()],
    )
    async with open_screen(model) as user:
        await user.ask_question()
        await user.wait_for_text("❯ What is 6 * 7?", f"▸ 1 {FIRST_ACTION} → 41", "▸ 2 Check", within="#trace")
        await user.wait_for_text("Answer", "42, since 6 * 7 = 42.", "solved in 2 rounds", within="#trace")
        await user.wait_for_text("quantitative", "0.0 from 4 ▆▅▁", "uncertainty", "0.1 from 0.6", within="#metrics")
        await user.wait_for_text(FIRST_ACTION, "Check the product.", within="#log")
        await user.wait_for_text("scripted · cds · 7 calls · 1.1k tokens · $0.007", within="#status")
        assert "Six sevens" not in user.get_normalized_text()


async def test_the_smallest_screen_shows_every_metric_and_key_hint():
    gate = Gate()
    spike = build_unsolved_review(contradiction=0.9, verify=["the product"], missing=["the base"])
    async with open_screen(ScriptedModel(work=["First.", ["Second", gate]], review=[spike]), size=(80, 24)) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text(
            "Second", "4→3.0", "0.9!", "missing ○ the base", "verify ○ the product", "Check the product."
        )
        await user.wait_for_text("esc pause ^t targets ^g answer now ^c stop ^o sessions ^p palette f1 help", "working")


async def test_pause_is_displayed_immediately_and_starts_no_further_call():
    model, gate = create_blocked_model()
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought", "working")
        await user.press_keys("escape")
        await user.wait_for_text("paused", "esc resume")
        gate.open()
        await user.wait_for_text("and the rest.")
        assert model.call_names == ["open", "program", "work"]
        await user.press_keys("escape")
        await user.wait_for_text("solved in 1 round")


async def test_two_hints_in_one_round_both_reach_the_next_step_in_order():
    model, gate = create_blocked_model()
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.submit_line("first idea\nsecond idea")
        await user.wait_for_text('"second idea", not used yet', within="#log")
        gate.open()
        await user.wait_for_text('"first idea", used in round 2', '"second idea", used in round 2', within="#log")
        await user.wait_for_text("solved")
        prompt = model.get_last_messages("work")[1]
        assert prompt.index("first idea") < prompt.index("second idea")


async def test_the_targets_editor_pauses_and_applies_its_edits_on_close():
    gate = Gate()
    assessment = build_unsolved_review(missing=["the base"], verify=["the product"])
    model = ScriptedModel(work=["First.", ["Second", gate], ["Third", Gate()]], review=[assessment])
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Second")
        await user.press_keys("ctrl+t")
        await user.wait_for_text("Missing information", "paused")
        await user.press_keys("tab", "up", "delete", "down", "down", "enter")
        await user.submit_line(" twice")
        await user.wait_for_text("the base (dismissed)", "the product twice (you)")
        await user.press_keys("tab")
        await user.submit_line("the unit")
        await user.wait_for_text("the unit (you)")
        assert [target.text for target in user.chat.turn.targets] == ["the base", "the product"]
        await user.press_keys("escape")
        await user.wait_for_text("Third", "cut", "working")
        await user.wait_for_text("missing ○ the unit (you) verify ○ the product twice (you)", within="#metrics")
        assert "the product twice" in model.get_last_messages("work")[2]


async def test_a_run_that_was_paused_stays_paused_after_the_targets_editor():
    model, _ = create_blocked_model()
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.press_keys("escape", "ctrl+t")
        await user.wait_for_text("Missing information")
        await user.type_text("the sum")
        await user.press_keys("escape")
        await user.wait_for_text("the sum (you)", within="#metrics")
        await user.wait_for_text("paused", within="#status")


async def test_cancelling_the_targets_editor_changes_nothing_and_resumes():
    async with open_screen(create_blocked_model()[0]) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.press_keys("ctrl+t")
        await user.wait_for_text("To verify", "paused")
        await user.submit_line("the sum")
        await user.wait_for_text("the sum (you)")
        await user.press_keys("ctrl+c")
        await user.wait_for_text("working")
        assert user.chat.turn.targets == ()


async def test_forcing_during_a_call_streams_the_answer_with_status_forced():
    writer_gate = Gate()
    model, _ = create_blocked_model(write_up=[["So far", writer_gate, ", 42."]])
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.press_keys("ctrl+g")
        await user.wait_for_text("Writing the answer", "So far", "forced · writing the answer", "cut short")
        writer_gate.open()
        await user.wait_for_text("So far, 42.", "forced after 1 round", within="#trace")
        await user.wait_for_absence("Writing the answer")


async def test_forcing_works_while_paused():
    async with open_screen(create_blocked_model()[0]) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.press_keys("escape", "ctrl+g")
        await user.wait_for_text(WRITE_UP, "forced after 1 round")


async def test_ctrl_c_stops_the_run_then_clears_the_draft_then_quits():
    async with open_screen(create_blocked_model()[0]) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
        await user.press_keys("ctrl+c")
        await user.wait_for_text("Half a thought", "stopped in round 1", "^r go on")
        await user.ask_question("And again?")
        await user.wait_for_text("Half a thought", "solved in 1 round")
        await user.type_text("a draft")
        await user.press_keys("ctrl+c")
        await user.wait_for_absence("a draft")
        assert [entry.text for entry in load_history()] == ["What is 6 * 7?", "And again?"]
        assert user.app.return_code is None
        await user.press_keys("ctrl+c")
        await user.wait_until(lambda: user.app.return_code == 0)


async def test_step_mode_waits_for_each_action_to_be_approved_or_rewritten():
    model = ScriptedModel(review=[build_unsolved_review(), build_review_reply()])
    async with open_screen(model, mode="step") as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("paused · waiting for your approval", "Enter approves", f"1 {FIRST_ACTION}")
        await user.press_keys("enter")
        await user.wait_for_text("2 Check the product.", "Enter approves")
        await user.submit_line("/action Add six sevens")
        await user.wait_for_text("2 Add six sevens", "solved in 2 rounds", within="#trace")


async def test_a_risk_spike_pauses_with_its_reason():
    async with open_screen(ScriptedModel(review=[build_unsolved_review(contradiction=0.9)]), mode="risk") as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("paused · a risk spiked", "contradiction 0.9")


async def test_a_clarifying_question_is_displayed_and_a_reply_resumes_the_run():
    model = ScriptedModel(open=[build_profile_reply(ask="Which base?")])
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("It asks: Which base?", "your reply")
        await user.submit_line("ten")
        await user.wait_for_text("solved")
        assert "ten" in model.get_last_messages("work")[0]


async def test_a_reopened_run_keeps_its_earlier_answer():
    async with open_screen(ScriptedModel(open=[build_profile_reply(kind="text")], work=["It is 41."])) as user:
        await user.ask_question()
        await user.submit_line("/verify the sum")
        await user.wait_for_text("solved in 2 rounds", "Earlier answer, solved in 1 round", within="#trace")
        assert "It is 41." not in user.get_normalized_text()
        await user.click_text("Earlier answer")
        await user.wait_for_text("It is 41.")


async def test_rounds_toggle_by_mouse_and_keyboard_and_typing_focuses_the_composer():
    # cds-paper makes no checks, so the round is the only collapsible block.
    async with open_screen(method="cds-paper") as user:
        await user.ask_question()
        await user.click_text("▸ 1")
        await user.wait_for_text("Six sevens")
        await user.press_keys("tab", "enter")
        await user.wait_for_absence("Six sevens")
        await user.press_keys("ctrl+f")
        await user.wait_for_text("Six sevens")
        await user.type_text("why so")
        await user.wait_for_text("❯ why so")


async def test_thoughts_are_collapsed_and_expand_in_full():
    thoughts = [Thought(f"t{number} ") for number in range(50)]
    async with open_screen(ScriptedModel(work=[[*thoughts, "Then", Gate()]])) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("▸ thoughts, 50 words", "Then")
        assert "t49" not in user.get_normalized_text()
        await user.click_text("thoughts, 50")
        await user.wait_for_text(" ".join(f"t{number}" for number in range(8)), "t49")


async def test_a_reply_truncated_by_the_length_limit_is_marked():
    truncated_reply = ["On and on", End("length")]
    model = ScriptedModel(work=[truncated_reply], review=[[Gate()]], **{"continue": [truncated_reply] * 20})
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("cut at the length limit", within="#trace")


async def test_another_methods_calls_are_labelled_and_its_signals_shown():
    async with open_screen(method="self-consistency") as user:
        await user.ask_question()
        await user.press_keys("ctrl+f")
        turn = user.chat.turn
        await user.wait_for_text(*(call.label for call in turn.get_chunks()), within="#trace")
        assert len(turn.get_chunks()) > 1
        assert turn.rounds[-1].signals
        await user.wait_for_text("Signals", *turn.rounds[-1].signals, within="#metrics")


async def test_paging_up_disables_auto_scroll_until_scrolled_to_the_bottom():
    middle_gate, end_gate = Gate(), Gate()
    lines = [f"line {number}.\n" for number in range(300)]
    model = ScriptedModel(
        work=[[*lines[:100], middle_gate, *lines[100:]], ["Next round", end_gate]], review=[build_unsolved_review()]
    )
    async with open_screen(model) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("line 99.")
        await user.wait_until(lambda: user.app.home.panes.trace.max_scroll_y > 50)
        await user.press_keys("pageup")
        await user.wait_for_text("↓ more below")
        await user.wait_for_absence("line 99.")
        before = [line[:30] for line in user.get_text("#trace").split("\n")]
        middle_gate.open()
        await user.wait_until(lambda: user.app.home.panes.trace.max_scroll_y > 250 and end_gate.reached.is_set())
        await user.wait_for_text("Check the product.", within="#log")
        assert [line[:30] for line in user.get_text("#trace").split("\n")] == before
        await user.press_keys(*["pagedown"] * 10)
        await user.wait_for_text("Next round")


async def test_a_retry_counts_down():
    async with open_screen(ScriptedModel(open=[ModelError("Too many requests", "passing", retry_after=50)])) as user:
        await user.submit_line("hi")
        await user.wait_for_text("retrying in 49 s", "Too many requests")


async def test_a_failed_run_is_kept_and_can_be_retried():
    async with open_screen(ScriptedModel(review=[ModelError("The balance is empty")])) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Six sevens", "The balance is empty", "^r retries it; ^l takes another model")
        await user.press_keys("ctrl+r")
        await user.wait_for_text("solved in 1 round")
        await user.wait_for_absence("The balance is empty")


async def test_a_failed_run_resumes_with_another_model():
    other = ScriptedModel("other")
    async with open_screen(ScriptedModel(review=[ModelError("The balance is empty")]), other) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("The balance is empty")
        await user.press_keys("ctrl+l")
        await user.wait_for_text("type any model id")
        await user.submit_line("other")
        await user.wait_for_text("solved in 1 round", "other · cds")
        assert other.call_names == ["review"]
