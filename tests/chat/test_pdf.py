import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph

from cds_engine import CdsError, read_attachment
from cds_engine.storage.attachments.pdf.document import MAX_PAGES

FIXTURES = Path(__file__).parents[1] / "fixtures"


def build_pdf(*draw_pages, **options):
    canvas = Canvas(None, **options)
    for draw_page in draw_pages:
        draw_page(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def read_pdf(*draw_pages, **options):
    return read_attachment(io.BytesIO(build_pdf(*draw_pages, **options))).text


def draw_strings(*placements):
    return lambda canvas: [canvas.drawString(*placement) for placement in placements]


def draw_image(canvas):
    canvas.drawInlineImage(Image.new("L", (50, 50)), 50, 50)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("2<super>10</super> and x<super>n+1</super>.", "2^{10} and x^{n+1}."),
        ("$320<super>1</super> a month", "$320^{1} a month"),
        ("<super>1</super>Before tax.", "^{1}Before tax."),
        ("H<sub>2</sub>O", "H_{2}O"),
        ("was <strike>$400</strike>, now <u>$300</u>", "was ~~$400~~, now $300"),
        ("2*3*4 in __init__ <font size=7>small print</font>", "2*3*4 in __init__ small print"),
    ],
)
def test_inline_notation_keeps_its_meaning(markup, expected):
    def draw_page(canvas):
        paragraph = Paragraph(markup, getSampleStyleSheet()["Normal"])
        paragraph.wrap(500, 100)
        paragraph.drawOn(canvas, 50, 700)

    assert read_pdf(draw_page) == f"[Page 1]\n{expected}"


def test_typeset_mathematics_and_ligatures_keep_their_meaning():
    text = read_attachment(io.BytesIO((FIXTURES / "typeset.pdf").read_bytes())).text
    assert "The office’s final fee is $320^{1} a month." in text
    assert "𝑒^{−𝑥^{2}} and (3/4) and √(𝑎 + 1)." in text
    assert "((𝑎 + 1)/(𝑏 − 2)) = 7" in text


def test_a_line_above_a_total_is_not_a_fraction():
    def draw_page(canvas):
        draw_strings((50, 714, "200"), (50, 700, "500"), (50, 684, "700"))(canvas)
        canvas.line(50, 696, 70, 696)

    assert read_pdf(draw_page).split()[2:] == ["200", "500", "700"]


def test_text_columns_are_read_one_after_the_other():
    placements = [(x, 700 - 14 * row, f"Line {row} of the column at x = {x}") for x in (50, 300) for row in range(3)]
    lines = read_pdf(draw_strings(*placements)).splitlines()[1:]
    assert list(filter(None, lines)) == [text for _, _, text in placements]


@pytest.mark.parametrize("sort_key", [lambda cell: -cell[1], lambda cell: cell[0]], ids=["by row", "by column"])
def test_table_cells_stay_under_their_headings(sort_key):
    cells = [(50, 700, "Name"), (120, 700, "Debit"), (190, 700, "Credit"), (50, 685, "Rent"), (120, 685, "900")]
    cells += [(50, 670, "Pay"), (190, 670, "2500")]
    _, header, rent, pay = read_pdf(draw_strings(*sorted(cells, key=sort_key))).splitlines()
    assert (rent.split(), pay.split()) == (["Rent", "900"], ["Pay", "2500"])
    assert (rent.index("900"), pay.index("2500")) == (header.index("Debit"), header.index("Credit"))


def test_form_fields_and_comments_appear_beside_their_labels():
    def draw_page(canvas):
        draw_strings((50, 700, "Name"), (50, 650, "Married"), (50, 600, "Smoker"))(canvas)
        canvas.acroForm.textfield(name="f1", value="Ada Lovelace", x=120, y=694, height=20)
        canvas.acroForm.checkbox(name="f2", checked=True, x=120, y=644)
        canvas.acroForm.checkbox(name="f3", checked=False, x=120, y=594)
        canvas.textAnnotation("Check the date", Rect=(50, 500, 70, 520))

    lines = [" ".join(line.split()) for line in read_pdf(draw_page).splitlines()[1:] if line]
    assert lines == ["Name [Ada Lovelace]", "Married [x]", "Smoker [ ]", "[Comment: Check the date]"]


def test_rotated_text_is_read():
    def draw_page(canvas):
        canvas.rotate(90)
        draw_strings((100, -100, "First line"), (100, -114, "Second line"))(canvas)

    assert read_pdf(draw_page) == "[Page 1]\nFirst line\nSecond line"


def test_a_scanned_page_among_text_pages_is_marked():
    assert read_pdf(draw_strings((50, 700, "Six")), draw_image) == (
        "[Page 1]\nSix\n\n[Page 2]\n(no text on this page)\n(images on this page that were not read: 1)"
    )


def test_aes_encryption_with_an_empty_password_is_read():
    assert (
        read_attachment(io.BytesIO((FIXTURES / "aes-empty-password.pdf").read_bytes())).text == "[Page 1]\nSix sevens"
    )


@pytest.mark.parametrize(
    ("pages", "options", "cause"),
    [
        ([draw_strings((50, 700, "Six"))], {"encrypt": StandardEncryption("secret")}, "needs a password"),
        ([draw_image], {}, "a scan"),
        ([draw_strings()] * (MAX_PAGES + 1), {}, "1,001 pages"),
    ],
)
def test_an_unreadable_pdf_names_the_cause(pages, options, cause):
    with pytest.raises(CdsError, match=cause):
        read_pdf(*pages, **options)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(50, 90), st.integers(680, 720), st.integers(4, 30)), min_size=1, max_size=12))
def test_no_character_is_lost_wherever_it_is_placed(placements):
    letters = "abcdefghijkl"[: len(placements)]

    def draw_page(canvas):
        for letter, (x, y, size) in zip(letters, placements, strict=True):
            canvas.setFontSize(size)
            canvas.drawString(x, y, letter)
            canvas.line(x, y + 3, x + size, y + 3)

    assert "".join(sorted(filter(str.isalpha, read_pdf(draw_page).removeprefix("[Page 1]")))) == letters
