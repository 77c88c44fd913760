from cds_engine import Session, list_sessions, load_session
from tests.screen.driver import create_saved_session, open_screen
from tests.scripted import Gate, ScriptedModel, build_review_reply, build_unsolved_review


def create_two_round_model():
    return ScriptedModel(
        work=["First chunk.", "Second chunk.\nFINAL ANSWER: 42."],
        review=[build_unsolved_review(), build_review_reply()],
    )


async def open_session_browser(user, search=""):
    await user.press_keys("ctrl+o")
    await user.wait_for_text("^r replay")
    await user.type_text(search)


async def test_an_unnamed_session_persists_after_quitting_during_a_run():
    async with open_screen(ScriptedModel(work=[["Half a thought", Gate()]])) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half a thought")
    async with open_screen(session="last") as user:
        await user.wait_for_text("What is 6 * 7?", "Half a thought", "^r go on")
        await user.press_keys("ctrl+r")
        await user.wait_for_text("solved")


async def test_a_truncated_session_file_can_be_opened_twice():
    path = await create_saved_session("First?")
    path.write_bytes(path.read_bytes()[:-20])
    async with open_screen(session="last") as user:
        await user.ask_question("Second?")
    async with open_screen(session="last") as user:
        await user.wait_for_text("First?", "Second?")


async def test_an_unknown_session_exits_the_app_with_an_error():
    async with open_screen(session="nothing") as user:
        assert "No session's id starts with 'nothing'" in str(user.app.exit_error)


async def test_a_locked_session_is_rejected_and_the_chat_continues():
    path = await create_saved_session("Apples?")
    async with Session.open(path), open_screen() as user:
        await open_session_browser(user, "\n")
        await user.wait_for_text("another", within="#messages")
        await user.ask_question()


async def test_the_browser_searches_and_opens():
    await create_saved_session("About apples?")
    await create_saved_session("About pears?")
    async with open_screen() as user:
        await open_session_browser(user)
        await user.wait_for_text("About apples?", "About pears?", "2 sessions")
        await user.submit_line("apples")
        await user.wait_for_text("❯ About apples?", "solved in 1 round")


async def test_the_browser_renames_and_deletes_only_after_confirmation():
    await create_saved_session("About apples?")
    async with open_screen() as user:
        await open_session_browser(user)
        await user.wait_for_text("About apples?")
        await user.press_keys("f2")
        await user.wait_for_text("Rename")
        await user.submit_line("Fruit")
        await user.wait_for_text("Fruit", "1 session")
        for answer, expected_titles in (("n", ["Fruit"]), ("y", [])):
            await user.press_keys("ctrl+x")
            await user.wait_for_text("Delete for good?")
            await user.press_keys(answer)
            await user.wait_for_text("1 session" if expected_titles else "No session is saved yet.")
            assert [saved.title for saved in list_sessions()] == expected_titles


async def test_deleting_the_open_session_starts_a_new_one():
    async with open_screen() as user:
        await user.ask_question()
        await open_session_browser(user)
        await user.wait_for_text("● What is 6 * 7?")
        await user.press_keys("ctrl+x")
        await user.wait_for_text("Delete for good?")
        await user.press_keys("y")
        await user.wait_for_text("Deleted the session.", "Ask a hard question.")
        assert list_sessions() == []


async def test_a_fork_preserves_the_original_and_is_listed_and_compared_with_it():
    path = await create_saved_session("What is 6 * 7?", model=create_two_round_model())
    before = path.read_bytes()
    async with open_screen(session=str(path)) as user:
        await user.submit_line("/fork 1 try adding")
        await user.wait_for_text('"try adding", used in round 2', "solved in 2 rounds")
        await open_session_browser(user)
        await user.wait_for_text(f"↳ fork of {path.stem[:6]}")
        await user.press_keys("ctrl+d")
        await user.wait_for_text("Side by side", "They part at round 2", "try adding")
    assert path.read_bytes() == before


async def test_the_plot_dialog_includes_the_full_profile():
    async with open_screen(create_two_round_model(), size=(80, 24)) as user:
        await user.ask_question()
        await user.press_keys("f2")
        await user.wait_for_text("Demand by round", "Risk by round")
        await user.press_keys("end")
        await user.wait_for_text(*(key.replace("_", " ") for key in user.chat.turn.profile.scores))


async def test_replay_steps_through_the_same_panes_with_no_model_and_forks():
    path = await create_saved_session("What is 6 * 7?", model=create_two_round_model())
    model = ScriptedModel()
    async with open_screen(model, replay=str(path)) as user:
        await user.wait_for_text("Replay ended", "solved in 2 rounds")
        await user.press_keys("home", "plus")
        await user.wait_for_text("Replay paused 2×", "Nothing is measured yet.")
        await user.press_keys("right_square_bracket", "right_square_bracket")
        await user.wait_for_text("First chunk.", "3.0 from 4")
        await user.press_keys("left")
        await user.wait_for_text("4.0 ▆")
        await user.press_keys("space")
        await user.wait_for_text("Replay ended", "solved in 2 rounds")
        await user.press_keys("left_square_bracket", "f")
        await user.wait_for_text("This is a copy up to round 1", "First chunk.")
        assert user.chat.state.parent.id == load_session(path).state.id
        assert model.requests == []


async def test_closing_a_replay_that_was_started_from_the_command_line_quits():
    async with open_screen(replay=str(await create_saved_session("Why?"))) as user:
        await user.wait_for_text("Replay")
        await user.press_keys("escape")
        await user.wait_until(lambda: user.app.return_code == 0)


async def test_a_long_session_mounts_its_end_and_the_rest_on_scrolling_up():
    path = await create_saved_session(*(f"Question {number}?" for number in range(1, 21)))
    async with open_screen(session=str(path)) as user:
        await user.wait_for_text("Question 20?")
        assert len(user.app.screen.query("TurnView")) < 10
        visible_text = ""
        for _ in range(12):
            await user.press_keys("pageup")
            await user.pilot.pause()
            visible_text += user.get_normalized_text()
        assert all(f"Question {number}?" in visible_text for number in range(1, 15))
        await user.ask_question("Question 21?")
        await user.wait_for_text("Question 21?", within="#trace")
