import io
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from cds_tui.text.blocks import MAX_FRAGMENT_LENGTH, extract_code_blocks
from cds_tui.text.latex import to_unicode
from cds_tui.text.layout import TextLayout
from cds_tui.text.page import to_html
from cds_tui.text.terminal import Answer


def render_text(text, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(Answer(text))
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(to_html(text))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


VERBATIM_CASES = [
    *["2*3*4", "2**3**2", "a ** b ** c", "List<int>", "<answer>42</answer>", "a[/]", "a [/x] b [/]", "a[i](x)"],
    *[r"\{1\}", "__init__", "&lt;", "f(**a, **b)", "(a)**(b)**(c)", "**/*.py and src/**", "x\n- 3 + 4\n> 5\n* 2"],
    *["$5 and $10", "$5-$10", "5$ or 10$", "$HOME/$USER", "${a}${b}", r"s/\(a\)/b/", "3. c\n7) d\n3. e"],
    *["# comment\nx = 1\n# Another", "# Sum them\n\nx = 1", "if a:\n    b = `c`\n  d", " 12\n+30\n---\n 42"],
    *[r"$\unknown{x}$", "$$\na &= b \\\\\nc &= d\n$$", "[a](javascript:alert(1))", "a | b", "$$\nx"],
]


@pytest.mark.parametrize("text", VERBATIM_CASES)
def test_maths_and_code_are_rendered_verbatim(text):
    assert render_text(text) == text
    assert ParsedPage(text).text.replace("\n", "") == text.replace("\n", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Title\n**Note:** use `a**b**`", "Title\nNote: use a**b**"),
        (r"$\{a\,b\}$ and \(p*q*r\)", "{a b} and p*q*r"),
        ("\\[\n\\frac{a+b}{c}\n\\]", "(a+b)/c"),
        ("$5 or $x^2$", "$5 or x²"),
        ("[docs](https://example.com/a)", "docs (https://example.com/a)"),
        ("| f | n |\n|---|--:|\n| |x| | 100 |", "f   │   n\n────┼────\n|x| │ 100"),
        ("|a|b|\n|-|-|\n|1|2|3|", "a  │ b\n───┼───\n|1|2|3|"),
        ("```py\n# a\n\tb = '**c**'\n```", "▏ # a\n▏     b = '**c**'"),
    ],
)
def test_markup_is_rendered(text, expected):
    assert render_text(text) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"\frac{1}{2a}", "1/(2a)"),
        (r"\frac{1}{2}a", "(1/2)a"),
        (r"a / \frac{b}{c}", "a / (b/c)"),
        (r"\frac{a}{b}^2", "(a/b)²"),
        (r"\frac{\frac{a}{b}}{c}", "(a/b)/c"),
        (r"\frac{\sqrt{3}}{2}", "(√3)/2"),
        (r"x^{n+1}", "xⁿ⁺¹"),
        (r"x^{q+1}", "x^(q+1)"),
        (r"x^{q}y", "x^(q)y"),
        (r"\sqrt{x^2}", "√(x²)"),
        (r"2^{2^n}", "2^(2ⁿ)"),
        (r"\sqrt{x+1} + \sqrt{2}x + \sqrt[3]{8}", "√(x+1) + √(2)x + ∛8"),
        (r"2\sin\theta \le \sin^2 x", "2 sin θ ≤ sin² x"),
        (r"a_{i} \in \mathbb{R}, 90^\circ", "aᵢ ∈ ℝ, 90°"),
        (r"x = \boxed{42}", "x = 42"),
        *[(source, None) for source in ["2^10", r"2\frac{1}{2}", r"\not=", "{1,2}", "5% x", r"\frac{a}", "x^{" * 99]],
    ],
)
def test_latex_conversion_is_lossless_or_returns_none(source, expected):
    assert to_unicode(source) == expected


FRAGMENTS = [*"ab12é日 \n\t*_<>&#|-+=[]()$`\\{}^", "**", "\n\n", "\n```\n", "\n|-|-|\n", "| a | b |", "\n## A", "\n- "]
# No backslash precedes a letter, so no macro is converted; ^ and _ still produce superscripts and subscripts.
texts = st.lists(st.sampled_from([*FRAGMENTS, "word " * (MAX_FRAGMENT_LENGTH // 4)]), max_size=40).map("".join)


@settings(max_examples=300)
@given(texts.map(lambda text: re.sub(r"[\^_]|\\(?=[a-z])", "", text)), st.integers(2, 60))
def test_no_content_is_lost_or_reordered(text, width):
    def extract_content(characters):
        return re.findall(r"[\w<>&=+]", characters)

    text = re.sub(r"(?m)(```+)[^`\n]+$", r"\1", text)  # a fence's language is markup
    assert extract_content(ParsedPage(text).text) == extract_content(text)
    order = sorted if "|" in text else list  # wrapped cells interleave
    assert order(extract_content(render_text(text, width))) == order(extract_content(text))


@given(texts, st.integers(1, 700), st.integers(2, 60))
def test_streaming_gives_the_same_rows_and_they_fit(text, chunk_size, width):
    batch, stream = TextLayout(width), TextLayout(width)
    rows = []
    for start in range(0, len(text), chunk_size):
        rows += stream.feed(text[start : start + chunk_size])
        stream.peek_tail()
    rows += stream.peek_tail()
    assert rows == batch.feed(text) + batch.peek_tail()
    assert all(cell_len("".join(span.text for span in row).rstrip()) <= width for row in rows)


@pytest.mark.parametrize(
    "text", ["word " * 9000, "x" * 50000, "```\n" + "x\n" * 900, "a|b\n-|-\n" + "1|2\n" * 900], ids=len
)
def test_the_buffered_tail_is_bounded(text):
    typesetter = TextLayout(80)
    assert len(typesetter.feed(text)) > 400
    assert len(typesetter.peek_tail()) <= 60


def test_html_has_no_scripts_or_external_resources():
    page = ParsedPage('<script>x</script> ![a](https://example.com/"onload="x) <img src=x>\n```html\n</pre><b>\n```')
    assert {tag for tag, _ in page.tags} == {"div", "span", "a", "pre", "code"}
    assert {name for _, attrs in page.tags for name in attrs} == {"class", "href", "rel"}


def test_control_characters_are_escaped_even_when_encoded_as_entities():
    assert not set("\x1b\u202e") & set(render_text('\x1b[2J [a](https://example.com/&#x202e; "&#x202e;")'))


def test_code_blocks_are_verbatim():
    long_code = "\tx = 1  \n\n" * 100 + "y" * 5000
    text = f"````md\n```\n````\n1. Run\n   ```sh\n   ls\n     -l\n   ```\n```py\n{long_code}"
    assert extract_code_blocks(text) == ["```", "ls\n  -l", long_code]
