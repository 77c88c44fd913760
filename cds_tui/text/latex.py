"""Lossless conversion of common LaTeX to Unicode.

pylatexenc supplies the symbol table. Its converter is not used, because it drops unknown macros and the grouping of
fractions and exponents.
"""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Literal, NamedTuple

lazy from pylatexenc.latex2text import fmt_math_text_style, get_default_latex_context_db

MAX_NESTING = 20

_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|\s+|.", re.DOTALL)
_SUPERSCRIPTS = zip(
    "0123456789+-−=()abcdefghijklmnoprstuvwxyzT′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀ′", strict=True
)
_SUBSCRIPTS = zip("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)
_SCRIPTS = {"^": dict(_SUPERSCRIPTS), "_": dict(_SUBSCRIPTS)}
_FUNCTION = re.compile(r"(arc)?(sin|cos|tan|cot|sec|csc)h?|log|ln|exp|lim|max|min|sup|inf|gcd|det|dim|deg|arg|b?mod|Pr")
_SIZE = re.compile(r"left|right|[bB]igg?[lr]?|displaystyle|textstyle|limits|!")
_TEXT = ("text", "textrm", "textbf", "textit", "mathrm", "operatorname")
_FONTS = {"mathbb": "doublestruck", "mathbf": "bold", "mathcal": "script"}
_ACCENTS = {"bar": "\u0304", "overline": "\u0305", "hat": "\u0302", "tilde": "\u0303", "dot": "\u0307", "vec": "\u20d7"}
_SYMBOLS = {
    **{sign: sign for sign in "{}%$&#_"},
    **dict.fromkeys((",", ";", ":", " ", "quad", "qquad"), " "),
    **{"|": "‖", "lvert": "|", "rvert": "|", "ne": "≠", "neq": "≠", "implies": "⟹", "iff": "⟺", "neg": "¬"},
    **{"land": "∧", "lor": "∨", "lt": "<", "gt": ">", "cdot": "·", "circ": "∘"},
}
_ATOM = re.compile(r"(\d+(\.\d+)?|[^\W\d_])[⁰¹²³⁴-⁹ⁿ₀-₉ₙᵢ]*!?")
_LOW_PRECEDENCE = "=<>≤≥≠≈≡→⇒⟹⟺+-−±,;"  # operators with lower precedence than a fraction


class _LossyConversionError(Exception):
    """The formula has no exact plain-text representation."""


class _Term(NamedTuple):
    text: str
    # Next to a factor, a fraction needs parentheses, and so does the operand of a root or script.
    kind: Literal["plain", "fraction", "operand", "function"] = "plain"
    sign: str = ""


@lru_cache(maxsize=1024)
def to_unicode(source: str) -> str | None:
    """Convert `source`, a formula without its delimiters. Return None if the conversion would be lossy."""
    tokens = _TOKEN.findall(source.strip())[::-1]
    try:
        return _parse_sequence(tokens, "", 0) or None
    except _LossyConversionError:
        return None


def _parse_sequence(tokens: list[str], closer: str, depth: int) -> str:
    terms: list[_Term] = []
    while tokens and tokens[-1] != closer:
        term = _parse_term(tokens, depth)
        if term.text and not (term.text == " " and terms and terms[-1].text == " "):
            terms.append(term)
    if closer:
        _pop_token(tokens)
    return _join_terms(terms)


def _join_terms(terms: list[_Term]) -> str:
    output: list[str] = []
    previous_char = ""
    for index, (text, kind, sign) in enumerate(terms):
        lookahead = "".join(term.sign + term.text for term in terms[index + 1 : index + 3])
        next_char = lookahead.lstrip()[:1]
        if kind == "fraction":
            if previous_char.isdecimal() and re.fullmatch(r"\d+/\d+", text):
                raise _LossyConversionError  # ambiguous: a mixed number or a product
            if previous_char not in _LOW_PRECEDENCE + "([{" or next_char not in _LOW_PRECEDENCE + ")]}.":
                text = f"({text})"
        elif kind == "operand":
            is_atomic = (len(text) == 1 or text.isdecimal()) and lookahead[:1] in _LOW_PRECEDENCE + " )]}/·×"
            text = sign + (text if is_atomic else f"({text})")
        elif kind == "function":
            text = " " * bool(output and output[-1][-1].isalnum()) + text
            adjacent_char = terms[index + 1].text[0] if lookahead else ""
            is_script = lookahead[:1] in "^_" or any(adjacent_char in table.values() for table in _SCRIPTS.values())
            text += " " * (adjacent_char.isalnum() and not is_script)
        output.append(text)
        previous_char = text.rstrip()[-1:] or previous_char
    return "".join(output).strip()


def _pop_token(tokens: list[str]) -> str:
    if not tokens:
        raise _LossyConversionError
    return tokens.pop()


def _parse_argument(tokens: list[str], depth: int) -> str:
    if tokens and tokens[-1].isspace():
        tokens.pop()
    if tokens[-1:] == ["{"]:
        tokens.pop()
        text = _parse_sequence(tokens, "}", depth + 1)
    else:
        text = _join_terms([_parse_term(tokens, depth + 1)])
    if not text:
        raise _LossyConversionError
    return text


def _parse_term(tokens: list[str], depth: int) -> _Term:
    token = _pop_token(tokens)
    if token == "{" and tokens[-2:] == ["}", ","]:
        del tokens[-2:]
        return _Term(",")
    if depth > MAX_NESTING or token in "{}%&#$\\":
        raise _LossyConversionError
    if token.isspace() or token == "~":
        return _Term(" ")
    if token in _SCRIPTS:
        return _parse_script(token, tokens, depth)
    return _parse_macro(token[1:], tokens, depth) if token[0] == "\\" else _Term(token)


def _parse_script(sign: str, tokens: list[str], depth: int) -> _Term:
    if re.fullmatch(r"\d\d|[a-zA-Z]{2}|-.|\(.", "".join(tokens[:-3:-1])):
        raise _LossyConversionError  # ambiguous: TeX parses 2^10 as 2^{1}0
    text = _parse_argument(tokens, depth)
    if tokens[-1:] == [sign]:
        raise _LossyConversionError
    if sign == "^" and text == "∘":
        return _Term("°")
    compact = re.sub(r" ?([-+=]) ?", r"\1", text)
    if all(char in _SCRIPTS[sign] for char in compact):
        return _Term("".join(_SCRIPTS[sign][char] for char in compact))
    return _Term(text, "operand", sign)


def _parse_macro(name: str, tokens: list[str], depth: int) -> _Term:
    def parse_argument() -> str:
        return _parse_argument(tokens, depth)

    if name in ("frac", "dfrac", "tfrac"):
        operands = (parse_argument(), parse_argument())
        return _Term(
            "/".join(operand if _ATOM.fullmatch(operand) else f"({operand})" for operand in operands), "fraction"
        )
    if name == "sqrt":
        degree = "2"
        if tokens[-1:] == ["["]:
            tokens.pop()
            degree = _parse_sequence(tokens, "]", depth + 1)
        radicand = parse_argument()
        if sign := {"2": "√", "3": "∛", "4": "∜"}.get(degree):
            return _Term(radicand, "operand", sign)
        raise _LossyConversionError
    if name == "binom":
        return _Term(f"C({parse_argument()}, {parse_argument()})")
    if name == "pmod":
        return _Term(f"(mod {parse_argument()})")
    if name == "boxed" and not depth:
        text = parse_argument()
        return _Term(text, "plain" if _ATOM.fullmatch(text) and not tokens else "fraction")
    if name in _TEXT:
        return _Term(_parse_text(tokens), "function" if name == "operatorname" else "plain")
    if name in _FONTS or name in _ACCENTS:
        return _Term(_decorate_letter(name, parse_argument()))
    if _FUNCTION.fullmatch(name):
        return _Term(name.removeprefix("b"), "function")
    if _SIZE.fullmatch(name) and tokens[-1:] != ["."]:
        return _Term("")
    return _Term(_SYMBOLS.get(name) or _get_symbol(name))


def _parse_text(tokens: list[str]) -> str:
    if _pop_token(tokens) != "{":
        raise _LossyConversionError
    text = ""
    while (token := _pop_token(tokens)) != "}":
        if token[0] in "\\{$^_":
            raise _LossyConversionError
        text += " " if token.isspace() or token == "~" else token
    return text


def _decorate_letter(name: str, letter: str) -> str:
    if len(letter) != 1:
        raise _LossyConversionError
    decorated: str = letter + _ACCENTS[name] if name in _ACCENTS else fmt_math_text_style(letter, _FONTS[name])
    if decorated == letter:
        raise _LossyConversionError
    return decorated


def _get_symbol(name: str) -> str:
    if name not in _load_symbols():
        raise _LossyConversionError
    return _load_symbols()[name]


@cache
def _load_symbols() -> dict[str, str]:
    symbols = {spec.macroname: spec.simplify_repl for spec in get_default_latex_context_db().iter_macro_specs()}
    return {
        name: sign
        for name, sign in symbols.items()
        if isinstance(sign, str) and len(sign) == 1 and len(name) > 1 and unicodedata.category(sign)[0] in "LPS"
    }
