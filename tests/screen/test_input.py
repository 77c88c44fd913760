import pytest

from cds_engine import MAX_QUESTION_CHARACTERS, CdsError, ModelError, Thought
from cds_tui.chat import slash
from cds_tui.config.preferences import load_preferences
from cds_tui.config.themes import load_themes
from cds_tui.screen.welcome import EXAMPLES
from cds_tui.views import labels
from tests.screen.driver import ESCAPED_TEXT, UNSAFE_TEXT, open_screen, write_config
from tests.scripted import Gate, ScriptedModel, build_unsolved_review


@pytest.fixture
def notes_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("secret")


async def test_an_example_can_be_selected_by_keyboard_or_mouse():
    async with open_screen(size=(80, 24)) as user:
        await user.wait_for_text("Ask a hard question.", *EXAMPLES, within="#trace")
        await user.press_keys("down", "down", "enter")
        await user.wait_for_text("solved")
        assert user.chat.turn.question == EXAMPLES[1]
        await user.press_keys("ctrl+n")
        await user.click_text("Why does ice")
        await user.wait_for_text("solved")
        assert user.chat.turn.question == EXAMPLES[3]


async def test_added_and_pasted_lines_make_one_message():
    async with open_screen() as user:
        await user.type_text("one")
        await user.press_keys("ctrl+j")
        await user.paste_text("two\rthree\r\nfour")
        await user.ask_question("")
        assert [turn.question for turn in user.chat.state.turns] == ["one\ntwo\nthree\nfour"]


async def test_a_long_paste_is_displayed_as_a_label_and_submitted_in_full():
    long_text = "many words\n" * 2000 + "end"
    async with open_screen() as user:
        await user.paste_text(long_text)
        await user.wait_for_text("[text 1: 22,003 characters]")
        await user.ask_question(" Why?")
        assert user.chat.turn.question == f"{long_text} Why?"
        await user.wait_for_text("the whole question, 22,008 characters")


async def test_an_oversized_paste_is_rejected_and_the_draft_is_preserved():
    async with open_screen() as user:
        await user.type_text("my draft")
        await user.paste_text("x" * (MAX_QUESTION_CHARACTERS + 1))
        await user.wait_for_text("That paste is too long")
        assert user.composer.text == "my draft"


async def test_a_typed_path_is_attached(notes_file):
    async with open_screen() as user:
        await user.type_text("Read @no")
        await user.press_keys("tab")
        await user.ask_question("")
        await user.wait_for_text("+ notes.txt (6 characters)")


async def test_a_pasted_path_is_not_attached_even_from_history(notes_file):
    async with open_screen() as user:
        await user.paste_text("Read @notes.txt")
        await user.ask_question("")
        await user.press_keys("up")
        await user.ask_question(" again")
        questions = [(turn.question, turn.attachments) for turn in user.chat.state.turns]
        assert questions == [("Read @notes.txt", ()), ("Read @notes.txt again", ())]


async def test_a_rejected_question_is_restored_to_the_composer():
    async with open_screen() as user:
        await user.submit_line("Read @./nowhere.txt please")
        await user.wait_for_text("Cannot attach ./nowhere.txt", "❯ Read @./nowhere.txt please")
        assert user.chat.state.turn is None


async def test_history_persists_across_restarts_and_preserves_the_draft():
    async with open_screen() as user:
        await user.ask_question("first")
        await user.ask_question("second")
    async with open_screen() as user:
        await user.type_text("draft")
        for key, expected in [
            ("up", "second"),
            ("up", "first"),
            ("up", "first"),
            ("down", "second"),
            ("down", "draft"),
        ]:
            await user.press_keys(key)
            assert user.composer.text == expected


async def test_commands_and_their_arguments_are_completed():
    async with open_screen() as user:
        await user.type_text("/meth")
        await user.wait_for_text("/method [NAME] Choose the method")
        await user.press_keys("tab")
        await user.type_text("dir")
        await user.press_keys("tab", "enter")
        await user.wait_for_text("scripted · direct")


async def test_the_palette_runs_a_command_or_inserts_its_name():
    async with open_screen() as user:
        await user.ask_question()
        await user.press_keys("ctrl+p")
        await user.wait_for_text("Commands")
        await user.submit_line("cost")
        await user.wait_for_text("role calls fresh cached", "worker 1 100 50")
        await user.press_keys("escape", "ctrl+p")
        await user.wait_for_text("Commands")
        await user.submit_line("verify")
        await user.wait_until(lambda: user.composer.text == "/verify ")


async def test_help_lists_every_command_and_the_configured_keys():
    write_config('[keys]\ntargets = "F6"')
    async with open_screen(size=(120, 90)) as user:
        await user.press_keys("f1")
        await user.wait_for_text("f6 Show the targets", *(command.usage for command in slash.COMMANDS.values()))


async def test_keys_can_be_rebound_to_any_command():
    write_config('[keys]\npause = "ctrl+b"\ncost = "ctrl+g"')
    async with open_screen(ScriptedModel(work=[["Half", Gate()]])) as user:
        await user.submit_line("What is 6 * 7?")
        await user.wait_for_text("Half", "^b pause", "/answer answer now")
        await user.press_keys("escape", "ctrl+b")
        await user.wait_for_text("paused")
        await user.press_keys("ctrl+g")
        await user.wait_for_text("role calls fresh")
        assert user.chat.turn.phase == "paused"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('puase = "f5"', r"'keys.puase' is not a valid action.*pause"),
        ('pause = "p"', "'keys.pause' cannot be 'p'"),
        ('pause = "control-b"', "'keys.pause' cannot be 'control-b'"),
        ('pause = "f5"\nstop = "f5"', "'keys.stop' has the same key as 'keys.pause'"),
    ],
)
async def test_an_invalid_key_setting_is_reported_by_name(line, message):
    write_config(f"[keys]\n{line}")
    with pytest.raises(CdsError, match=message):
        async with open_screen():
            pass


async def test_maths_is_rendered_and_copy_returns_the_source(monkeypatch):
    monkeypatch.setattr("cds_tui.chat.commands.general.copy_to_system", lambda text: True)
    source = r"$\{a\,b\}$ and \(p*q*r\)"
    async with open_screen(ScriptedModel(work=[source]), method="direct") as user:
        await user.ask_question()
        await user.wait_for_text("{a b} and p*q*r")
        await user.press_keys("f3")
        await user.wait_for_text("Copied the answer.")
        assert user.app.clipboard == source


@pytest.mark.parametrize(("bell", "seconds", "expected_count"), [("true", 0, 1), ("true", 1000, 0), ("false", 0, 0)])
async def test_the_bell_rings_when_a_long_run_ends(monkeypatch, bell, seconds, expected_count):
    write_config(f"bell = {bell}")
    monkeypatch.setattr(labels, "_MIN_BELL_SECONDS", seconds)
    async with open_screen() as user:
        bell_calls = []
        monkeypatch.setattr(user.app, "bell", lambda: bell_calls.append(True))
        await user.ask_question()
        assert len(bell_calls) == expected_count


async def test_unsafe_text_is_escaped_in_every_pane_and_dialog():
    assessment = build_unsolved_review(critique=UNSAFE_TEXT, verify=[UNSAFE_TEXT], action=f"act {UNSAFE_TEXT}")
    work = [
        [Thought(UNSAFE_TEXT), f"reply {UNSAFE_TEXT}\nFINAL ANSWER: {UNSAFE_TEXT}"],
        ModelError(f"error {UNSAFE_TEXT}"),
    ]
    model = ScriptedModel(work=work, review=[assessment])
    async with open_screen(model, size=(160, 50)) as user:
        await user.paste_text(f"ask {UNSAFE_TEXT}")
        await user.ask_question("")
        await user.press_keys("ctrl+f")
        await user.wait_for_text(
            *(f"{prefix} {ESCAPED_TEXT}" for prefix in ("ask", "act", "reply", "error")), within="#trace"
        )
        await user.wait_for_text(ESCAPED_TEXT, within="#metrics")
        await user.wait_for_text(ESCAPED_TEXT, within="#log")
        await user.submit_line("/rename name [/x]")
        await user.wait_for_text("Renamed to: name [/x]")
        await user.type_text("/dismiss ")
        await user.wait_for_text(ESCAPED_TEXT, within="#suggestions")
        await user.press_keys("ctrl+u", "ctrl+t")
        await user.wait_for_text("To verify", f"○ {ESCAPED_TEXT}")
        await user.press_keys("escape", "ctrl+o")
        await user.wait_for_text("● name [/x]")
        user.app.notify(f"toast {UNSAFE_TEXT}")
        await user.wait_for_text(f"toast {ESCAPED_TEXT}")
        assert "\x1b" not in user.get_text()
        path = user.chat.session.path
    async with open_screen(session=str(path), size=(160, 50)) as user:
        await user.wait_for_text(f"ask {ESCAPED_TEXT}", f"error {ESCAPED_TEXT}")


@pytest.mark.parametrize("no_colour", [False, True])
async def test_every_theme_renders_the_same_text(monkeypatch, no_colour):
    if no_colour:
        monkeypatch.setenv("NO_COLOR", "1")
    async with open_screen(size=(80, 24)) as user:
        await user.ask_question()
        await user.wait_for_text("solved in 1 round", within="#trace")
        before = user.get_text("#trace")
        for name in (*load_themes().themes, "ansi-light", "nord"):
            await user.submit_line(f"/theme {name}")
            await user.wait_until(lambda name=name: user.app.theme == load_preferences().theme == name)
            await user.wait_until(lambda: user.get_text("#trace") == before)


async def test_the_theme_menu_previews_and_escape_restores_the_original():
    async with open_screen() as user:
        await user.submit_line("/theme")
        await user.wait_for_text("high-contrast")
        await user.press_keys("down")
        await user.wait_until(lambda: user.app.theme == "high-contrast")
        await user.press_keys("escape")
        await user.wait_until(lambda: user.app.theme == "dark")


async def test_an_invalid_theme_file_is_skipped_with_an_error_message(home):
    (home / "themes").mkdir(parents=True)
    (home / "themes" / "mine.toml").write_text('primary = "[/x]"')
    async with open_screen() as user:
        await user.wait_for_text("Skipped the theme mine.toml", "[/x]", "ready")


async def test_zoom_toggles_the_side_panes():
    async with open_screen(size=(80, 24)) as user:
        await user.press_keys("f6")
        await user.wait_for_absence("Controller")
        await user.press_keys("f6")
        await user.wait_for_text("Controller")
