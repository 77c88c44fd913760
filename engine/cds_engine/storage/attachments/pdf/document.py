"""Reads the characters, rules, form fields and annotations of a PDF through PDFium."""

import ctypes
import math
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from cds_engine.storage.attachments.pdf.layout import render_page
from cds_engine.storage.attachments.pdf.notation import Glyph, Rule, apply_rules

MAX_PAGES = 1000
_MAX_RULE_THICKNESS = 2.5
_ANNOTATION_FONT_SIZE = 10
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents.


def extract_text(content: bytes, max_characters: int) -> str:
    """Return the text of every page. Raises a ValueError that names the cause."""
    pages, character_count = [], 0
    try:
        with _PDFIUM_LOCK, pdfium.PdfDocument(content) as document:
            if len(document) > MAX_PAGES:
                raise ValueError(f"it has {len(document):,} pages, and the limit is {MAX_PAGES:,}")
            document.init_forms()
            for page in document:
                with closing(page):
                    pages.append(_read_page(page))
                character_count += len(pages[-1][0])
                if character_count > max_characters:
                    raise ValueError(f"its text is over the limit of {max_characters:,} characters")
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("the PDF is encrypted and needs a password; save a copy without one") from error
        raise ValueError("the PDF is corrupt or truncated") from error
    if not character_count:
        raise ValueError("the PDF contains no text; if it is a scan, run OCR on it first")
    return "\n\n".join(
        f"[Page {number}]\n{text or '(no text on this page)'}"
        + (f"\n(images on this page that were not read: {image_count})" if image_count else "")
        for number, (text, image_count) in enumerate(pages, 1)
    )


def _read_page(page: Any) -> tuple[str, int]:
    """Return the text of `page` and its image count."""
    rules, image_count = [], 0
    for item in page.get_objects():
        image_count += item.type == raw.FPDF_PAGEOBJ_IMAGE
        if item.type == raw.FPDF_PAGEOBJ_PATH and item.level == 0:  # Nested paths are not in page coordinates.
            left, bottom, right, top = item.get_bounds()
            if top - bottom < min(_MAX_RULE_THICKNESS, right - left):
                rules.append(Rule(left, right, (top + bottom) / 2))
    with closing(page.get_textpage()) as text_page:
        glyphs = apply_rules(list(_read_glyphs(text_page.raw)), rules)
    return render_page(glyphs, list(_read_annotations(page))), image_count


def _read_glyphs(text_page: Any) -> Iterator[Glyph]:
    """Yield the characters in drawing order, each in coordinates rotated so that its baseline is horizontal."""
    matrix, box = raw.FS_MATRIX(), raw.FS_RECTF()
    x, y, ink_bottom, ink_top, unused = (ctypes.c_double() for _ in range(5))
    follows_space = False
    for index in range(raw.FPDFText_CountChars(text_page)):
        text = _read_character(text_page, index)
        if not text or text.isspace():
            # PDFium also generates spaces and line breaks, around superscripts too.
            follows_space |= bool(text) and not raw.FPDFText_IsGenerated(text_page, index)
            continue
        raw.FPDFText_GetMatrix(text_page, index, matrix)
        raw.FPDFText_GetLooseCharBox(text_page, index, box)
        raw.FPDFText_GetCharOrigin(text_page, index, x, y)
        size = abs(raw.FPDFText_GetFontSize(text_page, index)) * math.hypot(matrix.c, matrix.d) or 1
        angle = math.atan2(matrix.b, matrix.a)
        cosine, sine, degrees = math.cos(angle), math.sin(angle), round(math.degrees(angle) / 5) * 5 % 360
        edges = [h * cosine + v * sine for h in (box.left, box.right) for v in (box.bottom, box.top)]
        baseline = y.value * cosine - x.value * sine
        if text.isascii() and text.isalnum() and not angle:
            # A font's own superscript and subscript glyphs have the size and baseline of body text.
            raw.FPDFText_GetCharBox(text_page, index, unused, unused, ink_bottom, ink_top)
            is_raised = ink_bottom.value - baseline > 0.22 * size
            if is_raised or (ink_bottom.value < baseline - 0.05 * size and ink_top.value < baseline + 0.36 * size):
                baseline, size = ink_bottom.value, 0.7 * size
        yield Glyph(text, min(edges), max(edges), baseline, size, degrees, follows_space)
        follows_space = False


def _read_character(text_page: Any, index: int) -> str:
    code = raw.FPDFText_GetUnicode(text_page, index)
    if 0xDC00 <= code < 0xE000:  # Already read with its high surrogate.
        return ""
    if 0xD800 <= code < 0xDC00:
        pair = chr(code) + chr(raw.FPDFText_GetUnicode(text_page, index + 1))
        return pair.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if 0xFB00 <= code <= 0xFB06:  # Latin ligatures
        return unicodedata.normalize("NFKC", chr(code))
    if code > 0x10FFFF or not (code >= 0x20 or chr(code).isspace()):
        return "-" if raw.FPDFText_IsHyphen(text_page, index) else "\ufffd"
    return chr(code)


def _read_annotations(page: Any) -> Iterator[Glyph]:
    """Yield each visible form field and comment as one bracketed glyph at its position."""
    box, size = raw.FS_RECTF(), _ANNOTATION_FONT_SIZE
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            is_hidden = raw.FPDFAnnot_GetFlags(annotation) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
            if not is_hidden and (text := _describe_annotation(page.formenv, annotation)):
                raw.FPDFAnnot_GetRect(annotation, box)
                yield Glyph(f"[{text}]", box.left, box.right, (box.top + box.bottom) / 2 - 0.35 * size, size)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _describe_annotation(form: Any, annotation: Any) -> str:
    subtype = raw.FPDFAnnot_GetSubtype(annotation)
    if subtype == raw.FPDF_ANNOT_WIDGET and form:
        field_type = raw.FPDFAnnot_GetFormFieldType(form, annotation)
        if field_type in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
            return "x" if raw.FPDFAnnot_IsChecked(form, annotation) else " "
        if raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            return ""
        return _read_string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    if subtype == raw.FPDF_ANNOT_WIDGET:  # Merging documents often drops the form but keeps its widgets.
        return _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
    if subtype in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
        return ""
    comment = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    return comment and f"Comment: {comment}"


def _read_string(getter: Callable[..., int], *arguments: object) -> str:
    byte_count = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (byte_count // 2))()
    getter(*arguments, buffer, byte_count)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
