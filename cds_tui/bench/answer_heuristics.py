"""The answer in a sentence, or in a reply that marks none. Only the grader guesses, and mostly from English."""

import re

from cds_engine import find_code_blocks, same_answer, split_unit, strip_thinking

_MAX_ENDING_LENGTH = 3000
_MAX_SENTENCE_LENGTH = 600
_MAX_BRIEF_WORDS = 50
_MAX_CANDIDATES = 12

_DELIMITED = r"\\\(.+?\\\)|\\\[.+?\\\]|\$\$.+?\$\$|(?<![\\\d])\$(?=\S)(?:\\\$|[^$])+(?<=[^\s\\])\$(?!\d)"
_VARIABLE = r"(?<![^\W\d])(?<!['’])(?!a [\w$]{2}|[AI] [a-z]|[ap]\.m)[A-Za-z](?![^\W\d]|[:&]|-[a-z]{2})"
_SYMBOL = (
    r"\d|(?<![A-Za-z])[.,:'’](?=\d)|[-−+×÷/^=≈<>±√π²³½¼¾%°$€£¥₹(){}\[\]]|\*(?<!\*\*)(?!\*)|(?<=\w)\*\*(?=\w)"
    rf"|\\[A-Za-z$%]+|\b(?:sqrt|sin|cos|tan|log|ln|pi)\b|{_VARIABLE}"
)
# A run of symbols is one value, so that neither 6 − 5i nor "2 and 3" is cut to a number.
_EXPRESSION = re.compile(
    rf"{_DELIMITED}|\d+ (?:hours?|minutes?|feet),? (?:and )?\d+ (?:minutes?|seconds?|inch(?:es)?)"
    rf"|(?:{_SYMBOL})(?:(?:\s|,? (?:and|or) |, (?=-?[\d.]+(?:[,)\]]| and| or|\.?$)))?(?:{_SYMBOL}))*"
)
_WORD = re.compile(r"(?<![\\\w{])(?!(?:and|or|sqrt|sin|cos|tan|log)\b)[^\W\d_]{3}|\bis\b|[^\W\d\0-\u2fff]")
_PARENTHETICAL = re.compile(r" \((?!sqrt)(?=[^()]*[a-z]{2})[^()\\]*\)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\bM[rs]\.)(?<!Mrs\.)\s+(?=[A-Z(*])|\n|(?<=。)")
_REMARK = re.compile(
    r"\W*(?:let me know|(?:i )?hope|feel free|would you|if you(?:.d)? (?:have any|need|want|like)"
    r"|note\b|(?:to )?(?:check|verify))",
    re.IGNORECASE,
)
_JUSTIFICATION = re.compile(r",? (?:because|since)\b|, (?:which|as|by|or about|or approximately)\b| — ")
_RESULT = re.compile(r"(?:=|≈|\\approx)[\s*\\$]{0,6}(-?\.?\d(?:[.,/]?\d)*)")
_BOLD = re.compile(r"(?<![\w*])\*\*([^*\n]+)\*\*(?![\w*])")
_BEFORE_ANSWER = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|total of|get)|[=:≈])[\s:*]*(?:about |approximately |exactly )?$", re.IGNORECASE
)
_BEFORE_GIVEN = re.compile(
    r"\b(?:in|for|after|per|of|over|at|on|from|with|by|than|the|all|each|every|when|if|his|her|their|its|to \w+)\s+$",
    re.IGNORECASE,
)
_SUBORDINATE_CLAUSE = re.compile(r"\b(?:after|before|when|if|given)\b[^,]*$", re.IGNORECASE)
_NEGATION = re.compile(
    r"(?:\b(?:no(?:t|r|thing|body|where)|never|nicht|pas|(?:more|less|greater|fewer) than(?= $))|n't)\b(?: \w+)? $",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\** ?(and a half|or more|or less|(?!(?:or|not|plus|[a-zA-Z])\b)[^\W\d_][^\s\d!-.:-@。，]*)")
_LETTER = re.compile(r"\b(?i:option|choice) \(?([A-Z])\b|(?<![^\s*])\(([A-Z])\)|(?:^|\bis:? |\*\*)([A-Z])(?:[.):*]|$)")


def guess_value(reply: str, marked: str | None) -> str | None:
    """Return the number or formula that the `marked` answer states, or else the one that the reply ends with."""
    if marked:
        marked = _PARENTHETICAL.sub("", marked)
        words = _WORD.findall(re.sub(r"\\\w+\{[^{}]*\}", "", marked))
        if not words or split_unit(marked):
            return _get_right_side(marked)
        is_name = len(marked.split()) == 2 and marked.isascii() and marked[0].isalpha()
        has_several_parts = re.fullmatch(r"(?:\W?\d|\(?\w\) )[^=]*", _JUSTIFICATION.split(marked)[0])
        if is_name or (has_several_parts and not split_unit(has_several_parts[0])):
            return marked
    sentences = _split_sentences(marked or reply)
    text = " ".join(sentences)
    results = _RESULT.findall(text)[-3:]
    if not (results or "\\" in text or len(text.split()) <= _MAX_BRIEF_WORDS):
        # An essay has no answer, unless it emphasizes one.
        sentences = _BOLD.findall(sentences[-1])
    values = (_select_value(sentence, results) for sentence in reversed(sentences[-2:]))
    return next(filter(None, values), None)


def guess_letter(reply: str, marked: str | None) -> str | None:
    """Return the one option letter that the first or last sentence names."""
    sentences = _split_sentences(marked or reply)
    for sentence in (*sentences[-1:], *sentences[:1]):
        claim = _JUSTIFICATION.split(sentence)[0]
        letters = {"".join(groups) for groups in _LETTER.findall(claim) if not re.search(r"\bnot\b|n't", claim)}
        if letters:
            return letters.pop() if len(letters) == 1 else None
    return None


def guess_phrases(reply: str, marked: str | None) -> list[str]:
    """Return the phrases that may be the answer, such as Paris in "The capital is Paris"."""
    sentences = _split_sentences(marked or reply)
    if not sentences:
        return []
    first, last = sentences[0], sentences[0 if marked else -1]
    phrases = re.findall(r"(?i)^\W{0,4}(yes|no|true|false)\**[,.!:]", first) or _BOLD.findall(last)[-1:]
    for claim in dict.fromkeys((last, _JUSTIFICATION.split(_PARENTHETICAL.sub("", last))[0])):
        links = re.finditer(r"^|\b(?:is|are|was|were):? |: ", claim)
        phrases += [claim[link.end() :] for link in links][:_MAX_CANDIDATES]
    return phrases


def _split_sentences(reply: str) -> list[str]:
    """Return the sentences of the reply's ending, after its last code block, without closing remarks."""
    text = strip_thinking(reply)
    text = text[max((block.end for block in find_code_blocks(text)), default=0) :].strip()[-_MAX_ENDING_LENGTH:]
    # Displayed maths, and a last line after a colon, belong to the sentence before them.
    text = re.sub(r"(?s)\s*(\\\[.*?\\\]|\$\$.*?\$\$)", lambda maths: " " + " ".join(maths[1].split()), text)
    parts = (part.strip() for part in _SENTENCE_END.split(re.sub(r":\s+(?=.*$)", ": ", text)))
    return [
        part[-_MAX_SENTENCE_LENGTH:]
        for part in parts
        if part.strip("*#_-.:") and not _REMARK.match(part) and not part.endswith("?")
    ]


def _select_value(sentence: str, results: list[str]) -> str | None:
    """Prefer a computed result, or what follows "is", to a number from the question, as in "$90 in 5 days"."""
    sentence = _PARENTHETICAL.sub("", sentence)
    claim = _JUSTIFICATION.split(sentence)[0]
    if re.search(r"\d", claim) and not _RESULT.search(sentence, len(claim)):
        sentence = claim

    def compute_score(match: re.Match[str]) -> tuple[int, int]:
        before, after = sentence[: match.start()], sentence[match.end() :]
        value = _get_right_side(match[0]).strip("$%\\")
        is_result = [same_answer(value, result) for result in results]
        score = 3 * any(is_result[-1:]) + any(is_result) + ("=" in match[0]) + 4 * (before.count("**") % 2)
        score += 3 if _BEFORE_ANSWER.search(before[-30:]) else -2 * bool(_BEFORE_GIVEN.search(before[-30:]))
        score -= 4 * bool(_RESULT.search(after)) + 2 * bool(re.match(r"-[a-z]|st|nd|rd|th", after))
        score -= bool(_SUBORDINATE_CLAUSE.search(before, 1))
        # A derivation ends with its result, while a plain statement starts with it.
        return score, match.start() if results else -match.start()

    matches = [match for match in _EXPRESSION.finditer(sentence) if re.search(r"[\d\\π√½¼¾+^]", match[0])]
    best = max(matches[-_MAX_CANDIDATES:], key=compute_score, default=None)
    if not best or _NEGATION.search(sentence, 0, best.start()):
        return None
    value = _get_right_side(best[0].rstrip(" -(/"))
    unit = _UNIT.match(sentence, best.end())
    return f"{value} {unit[1]}" if unit and split_unit(value) else value


def _get_right_side(text: str) -> str:
    """Return the result of a calculation. An equation in a variable, or several solutions, stay whole."""
    if delimited := re.fullmatch(r"\\[(\[](.+)\\[)\]]|\$\$?([^$]+)\$\$?", text):
        text = (delimited[1] or delimited[2]).strip().rstrip(".")
    *sides, right = re.split(r"=|≈|\\approx", text)
    has_solutions = len(sides) > 1 and re.search(r"(?:,|and|or)\W* [A-Za-z] ?$", sides[-1])
    has_variable = len(sides) == 1 and re.search(r"\b\d*[a-z]\b", right) and not split_unit(right)
    return text if has_solutions or has_variable else right.strip()
