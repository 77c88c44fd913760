from tests.screen.driver import ESCAPED_TEXT, UNSAFE_TEXT, open_screen
from tests.scripted import WORK, ScriptedModel, build_profile_reply


def build_reply(number):
    return f"I count {number}.\nFINAL ANSWER: {number}\nI counted them."


async def test_a_disputed_round_and_a_checked_one_are_marked():
    model = ScriptedModel(work=[build_reply(41), WORK])
    async with open_screen(model, size=(160, 45)) as user:
        await user.ask_question()
        await user.wait_for_text(
            "→ 41 ✗", "→ 42 ✓", "solved in 2 rounds · checked", "✓ checked: a program", within="#trace"
        )
        await user.wait_for_text("⚖ A program gives 42.", within="#log")


async def test_program_and_output_are_displayed_on_request():
    program = f"```python\nprint({UNSAFE_TEXT!r})\nprint(6 * 7)\n```"
    async with open_screen(ScriptedModel(program=[program]), size=(80, 24)) as user:
        await user.ask_question()
        await user.wait_for_text("f5 evidence")
        assert "print(6 * 7)" not in user.get_normalized_text()
        await user.press_keys("f5")
        await user.wait_for_text("Round 1: A program gives 42.", "print(6 * 7)", f"printed ▏ {ESCAPED_TEXT} ▏ 42")
        await user.press_keys("escape")
        await user.click_text("1 check")
        await user.wait_for_text("print(6 * 7)", within="#trace")


async def test_an_unsettled_answer_lists_its_alternatives():
    model = ScriptedModel(
        open=[build_profile_reply(demand=["logic 3"])], attempt=[build_reply(n) for n in range(50, 60)]
    )
    async with open_screen(model, max_rounds=1) as user:
        await user.ask_question()
        await user.wait_for_text("! unsettled:", "50 (1)", "51 (1)", within="#trace")
        assert "✓" not in user.get_normalized_text()
