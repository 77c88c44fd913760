from textual.app import App

from cds_tui.config.themes import load_themes
from cds_tui.screen.prose import Prose, ProseScroll


class ProseApp(App):
    def compose(self):
        with ProseScroll():
            yield Prose()


def get_lines(prose):
    return [strip.text.rstrip() for strip in prose.render_lines(prose.size.region)]


async def test_text_can_be_appended_replaced_and_rewrapped():
    async with ProseApp().run_test(size=(12, 10)) as pilot:
        prose = pilot.app.query_one(Prose)
        for text, expected in [
            ("a[/] **b", ["a[/] **b"]),
            ("a[/] **b**", ["a[/] b"]),
            ("a[/] **b** and more\x1b", ["a[/] b and", "more␛"]),
            ("other words here", ["other words", "here"]),
        ]:
            prose.set_text(text)
            await pilot.pause()
            assert get_lines(prose) == expected
        await pilot.resize_terminal(40, 10)
        await pilot.pause()
        assert get_lines(prose) == ["other words here"]


async def test_colours_update_when_the_theme_changes():
    async with ProseApp().run_test() as pilot:
        prose = pilot.app.query_one(Prose)
        prose.set_text("## Title")
        for theme in load_themes().themes.values():
            pilot.app.register_theme(theme)
            pilot.app.theme = theme.name
            await pilot.pause()
            style = next(iter(prose.render_lines(prose.size.region)[0])).style
            assert style.color.triplet.hex.upper() == theme.primary
            assert style.bgcolor.triplet.hex.upper() == theme.background


async def test_the_mouse_selects_code_without_its_border():
    async with ProseApp().run_test() as pilot:
        pilot.app.query_one(Prose).set_text("one two\n```\nthree four\n```")
        await pilot.pause()
        await pilot.mouse_down(Prose, offset=(4, 0))
        await pilot.hover(Prose, offset=(6, 1))
        await pilot.mouse_up(Prose, offset=(6, 1))
        assert pilot.app.screen.get_selected_text() == "two\nthree"


async def test_an_anchored_view_auto_scrolls_until_the_user_scrolls():
    async with ProseApp().run_test(size=(20, 5)) as pilot:
        prose, view = pilot.app.query_one(Prose), pilot.app.query_one(ProseScroll)
        view.anchor()
        for count in (3, 10, 300):
            prose.set_text("\n".join(f"row {number}" for number in range(count)))
            await pilot.pause()
        assert (view.scroll_y, view.show_vertical_scrollbar) == (295, True)
        assert get_lines(prose) == [f"row {number}" for number in range(300)]
        view.scroll_page_up(animate=False)
        await pilot.pause()
        prose.set_text(prose.text + "\nmore")
        await pilot.pause()
        assert (view.scroll_y, view.max_scroll_y) == (290, 296)
