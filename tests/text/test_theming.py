import pytest
from textual.color import Color

from cds_tui.config.themes import VARIABLE_DEFAULTS, load_themes

ACCENTS = ["primary", "secondary", "accent", "success", "warning", "error"]


def compute_luminance(colour):
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in colour.normalized)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize(
    ("name", "min_ratio"), [("dark", 4.5), ("light", 4.5), ("colour-blind", 4.5), ("high-contrast", 7)]
)
def test_theme_meets_its_minimum_contrast_ratio(name, min_ratio):
    theme = load_themes().themes[name]
    colours = theme.to_color_system().generate() | theme.variables
    for foreground in [
        "foreground",
        "text",
        "text-muted",
        "demand",
        "risk",
        *ACCENTS,
        *(f"text-{key}" for key in ACCENTS),
    ]:
        for background in ["background", "surface", "panel"]:
            low, high = sorted(compute_luminance(Color.parse(colours[key])) for key in (foreground, background))
            assert (high + 0.05) / (low + 0.05) >= min_ratio, (foreground, background)


def test_colour_blind_opposites_differ_in_blue():
    theme = load_themes().themes["colour-blind"]
    for good, bad in [(theme.success, theme.error), (theme.variables["demand"], theme.variables["risk"])]:
        assert Color.parse(good).b - Color.parse(bad).b > 150


def load_user_theme(home, content):
    (home / "themes").mkdir(parents=True)
    (home / "themes" / "dark.toml").write_text(content, encoding="utf-8")
    return load_themes()


def test_a_user_theme_overrides_the_packaged_theme(home):
    themes, failures = load_user_theme(home, '\ufeffprimary = "red"')
    assert (themes["dark"].primary, themes["dark"].variables, failures) == ("#FF0000", VARIABLE_DEFAULTS, [])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('primary = "nope"', "'nope' is not a colour"),
        ("primary = 3", "3 is not a colour"),
        ("primary = ", "Invalid value"),
        ("", "primary is missing"),
        ('primry = "red"', "unknown key primry"),
        ('dark = "no"', "true or false"),
        ("variables = 1", "must be a table"),
        ('primary = "red"\nvariables.risk = "x;"', "risk = 'x;'"),
        ('primary = "red"\nvariables.link-style = "red"', "not a colour variable"),
        pytest.param("#" * 70_000, "over 64,000 bytes", id="large"),
        pytest.param("a = " + "[" * 9000, "recursion", id="deep"),
    ],
)
def test_an_invalid_theme_is_skipped_with_an_error_message(home, content, reason):
    packaged = load_themes().themes
    themes, [failure] = load_user_theme(home, content)
    assert themes == packaged
    assert "dark.toml" in failure
    assert reason in failure
