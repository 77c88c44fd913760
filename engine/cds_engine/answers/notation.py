"""Markup and notation that do not change what an answer means."""

import re
import unicodedata

MAX_ANSWER_LENGTH = 400
# Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_BOLD = re.compile(r"(`[^`]*`)|(?<![A-Za-z\d*)])\*\*(?=\S)((?:`[^`]*`|[^*`])+)(?<=\S)\*\*(?![A-Za-z\d*(])")
_CODE_SPAN = re.compile(r"(`+)([^`]+)\1")
_DELIMITERS = (
    *(("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"), ("**", "**"), ("*", "*")),
    *(('"', '"'), ("“", "”"), ("„", "“"), ("«", "»"), ("「", "」"), ("【", "】")),
)
_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "’": "'", "，": ", ", "、": ", ", "،": ", ", "٫": ".", "٬": ",", "٪": "%", "º": "°"}
    | {fraction: " " + unicodedata.normalize("NFKC", fraction).replace("⁄", "/") for fraction in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:left|right|displaystyle)(?![a-z])|\\! ?|(?<!\\)\\[()\[\]]", ""),
        (r"\{,\}", ","),
        (r"(?<!\\)\\[,;: ]|\\q?quad", " "),
        (r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf)|mbox|operatorname) ?\{([^{}]*)\}", r" \1"),
        (r"\\([$%])", r"\1"),
        (r"\^ ?\{?\\circ\}? ?", "°"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac ?(\d)", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\}) ?(\d)", r"\1{\2}"),
        (r"([_^])\{(\d)\}(?!\d)", r"\1\2"),
        (r"\\pm(?![a-z])|\+/-", "±"),
        (r"\\pi(?![a-z])|(?<![A-Za-z])pi(?![A-Za-z])", "π"),
        (r"\\times|\\cdot(?!s)|[×·⋅]", "*"),
        (r"(?i)(?<=\d) ?([ap])\.?m\b\.?", lambda match: f" {match[1].lower()}m"),
    )
]


def split_words(text: str) -> list[str]:
    """Split at whitespace, and between the characters of a script that is written without spaces."""
    return _WORD.findall(text)


def strip_markup(text: str) -> str:
    """Remove emphasis, quotes, maths delimiters and a full stop around `text`. A code span's content is verbatim."""
    text = _BOLD.sub(lambda match: match[1] or match[2], text)
    previous = None
    while text != previous:
        previous = text
        text = re.sub(r"(?<=[^.])[.。．।۔,，;]\Z", "", text.strip())
        if code := _CODE_SPAN.fullmatch(text):
            return code[2].strip()
        for left, right in _DELIMITERS:
            inner = text[len(left) : -len(right)]
            if inner and text.startswith(left) and text.endswith(right) and left not in inner.replace("\\$", ""):
                text = inner
        text = re.sub(r"\A<([\d.]+|[A-Z])>\Z", r"\1", text)
    return text


def normalize_notation(text: str) -> str:
    """Give digits, signs and LaTeX one spelling. Letter case is kept: Co is not CO."""
    # NFKC alone would turn 2¹⁰ into 210.
    text = re.sub(r"[⁰¹²³⁴-⁻ⁿ]+", r"^{\g<0>}", strip_markup(text))
    text = re.sub(r"[₀-₉]+", r"_{\g<0>}", text)
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())
