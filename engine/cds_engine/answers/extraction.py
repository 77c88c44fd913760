"""The short answer that a reply marks. It is returned whole, and nothing is guessed from unmarked prose."""

import re
from collections import deque

from cds_engine.answers.code_blocks import find_code_blocks, mask_code_blocks
from cds_engine.answers.comparison import is_value
from cds_engine.answers.notation import MAX_ANSWER_LENGTH, UNSPACED, split_words, strip_markup
from cds_engine.answers.sections import remove_closing_delimiter

_MAX_MARKERS = 8
_MAX_SECTION_LENGTH = 3000
_MAX_NAME_WORDS = 3
_LABELS = (
    r"(?:final[ _])?answer|(?:end)?antwort|réponse(?: finale)?|respuesta(?: final)?|resposta(?: final)?"
    r"|risposta(?: finale)?|(?:eind)?antwoord|odpowiedź|odpověď|svar|cevap|yanıt|jawaban(?: akhir)?|đáp án|ответ"
    r"|відповідь|απάντηση|תשובה|الإجابة(?: النهائية)?|الجواب|پاسخ|उत्तर|উত্তর|정답|답"
)
_UNSPACED_LABELS = "答案|答え|解答|正解|答|คำตอบ"
_MARKER = re.compile(
    rf"(?<!find the )(?<!get the )(?:(?<![^\W_])(?:{_LABELS})|{_UNSPACED_LABELS})[*_ \u00a0\u202f]{{0,4}}[:：]"
    r"|^[#*_ ]{0,10}(?:final )?answer[*_ ]{0,4}$"
    r"|^####(?= *-?\$?[\d.][\d,./]* *$)"
    r"|(?P<prose>\banswer\** (?:is|would be|must be)\b(?! not):?|\b(?:antwort (?:ist|lautet)|réponse est|respuesta es"
    r"|resposta é|risposta è)\b:?|(?:答案[是为為]|答えは|정답은)[:：]?)"
    r"|(?P<box>\\(?:boxed|fbox)(?![a-z]) ?)",
    re.IGNORECASE | re.MULTILINE,
)
_JUSTIFICATION = re.compile(
    r"(?:,? \(?(?:because|weil|parce que|porque|perché|omdat|ponieważ|потому что|так как|çünkü|karena)"
    r"|(?:, | \()(?:since|denn|da|car|puisque|ya que|pois|poiché)) |[，,（] ?(?:因为|因為|なぜなら)"
)
_SENTENCE_END = re.compile(r"(?<=[.।])(?<!\b[^\W\d]\.)(?<!\b[A-Z][a-z]\.) +(?=[^\W\da-z])|(?<=。)(?!$)|(?<=\.\*\*) +")
_BETWEEN_BOXES = re.compile(r"[ $\\()]*(?:,|,? ?and|,? ?or)[ $\\()]*(?:\w ?= ?)?")
_CONTINUATION = re.compile(r"\W*(?:or|and|also|but|however|alternatively|unless|if)\b", re.IGNORECASE)
_LIST_ITEM = re.compile(r"(?:[-*•]|\(?\w{1,2}[.)]) ")


def short_answer(reply: str) -> str | None:
    """Return the last marked answer, or the reply itself if it is only a value. An essay or a program has none."""
    text = strip_thinking(reply).replace("\r\n", "\n").strip()
    prose = mask_code_blocks(text)
    markers = list(deque(_MARKER.finditer(prose), maxlen=_MAX_MARKERS))
    if not markers:
        return _read_unmarked(prose)
    while markers:
        marker = markers.pop()
        section = prose[marker.end() : marker.end() + _MAX_SECTION_LENGTH]
        # "This answer is correct" comments on an earlier answer.
        if not section.strip() or (marker["prose"] and markers and re.match(r" [a-z]{2,}(?![\w(])", section)):
            continue
        answer = _read_boxes(prose, marker, markers) if marker["box"] else _read_section(prose, marker, section)
        return answer if answer and len(answer) <= MAX_ANSWER_LENGTH else None
    return None


def strip_thinking(reply: str) -> str:
    """Remove everything up to the last </think> that is outside code."""
    if "</think>" not in reply:
        return reply
    tags = re.finditer(r"`[^`\n]*`|(</think>)", mask_code_blocks(reply))
    return reply[max((tag.end() for tag in tags if tag[1]), default=0) :]


def _read_unmarked(text: str) -> str | None:
    if len(text) > MAX_ANSWER_LENGTH or "\0" in text:
        return None
    answer = strip_markup(text)
    if "\n" in answer:
        return None
    is_name = _count_words(answer) < _MAX_NAME_WORDS and not re.search(r"[!?！？，]", answer)
    return answer if answer and (is_name or is_value(answer)) else None


def _read_section(prose: str, marker: re.Match[str], section: str) -> str | None:
    line_start = prose[max(0, marker.start() - MAX_ANSWER_LENGTH) : marker.end()].rpartition("\n")[2]
    if line_start.count("**") % 2:
        section = section[2:] if section.startswith("**") else remove_closing_delimiter(section, "**")
    for delimiter in ("`", "__"):
        if line_start.count(delimiter) % 2:
            section = section.replace(delimiter, "", 1)
    section = re.sub(r"(?s)\\\[.{1,400}?\\\]|\$\$.{1,400}?\$\$", lambda maths: " ".join(maths[0].split()), section)
    lines = [line.strip() for line in section.splitlines() if line.strip()]
    if not lines or lines[0].startswith(("\0", "```", "~~~", "#")):
        return None
    if len(lines) > 1 and _has_more_parts(lines[0], lines[1]):
        return _join_lines(lines)
    if len(lines[0]) > MAX_ANSWER_LENGTH:
        return None
    sentence, *remarks = _SENTENCE_END.split(lines[0], maxsplit=1)
    lead = strip_markup(_JUSTIFICATION.split(sentence)[0])
    if is_value(lead) and all(_count_words(text) > _MAX_NAME_WORDS and _is_remark(text) for text in remarks):
        return lead
    if not remarks and len(lines) == 1:
        return lead
    # A name on the marker's line, then a short paragraph, or one line of prose, about it.
    is_name = (
        not remarks and _count_words(lead) <= _MAX_NAME_WORDS and re.match(r".+[^!\n]\n(?:\n|.+[.。]\s*\Z)", section)
    )
    return lead if is_name and _join_lines(lines) else _join_lines(lines)


def _join_lines(lines: list[str]) -> str | None:
    text = "\n".join(lines)
    return None if len(text) > MAX_ANSWER_LENGTH or "\0" in text or find_code_blocks(text) else strip_markup(text)


def _has_more_parts(first_line: str, second_line: str) -> bool:
    """Return whether `second_line` continues the answer."""
    if second_line.startswith(("\0", "#")) or not second_line.strip("-*_="):
        return False
    is_list = _LIST_ITEM.match(first_line) and _LIST_ITEM.match(second_line)
    return bool(is_list) or first_line.rstrip("*").endswith((":", "：", ",")) or not _is_remark(second_line)


def _is_remark(text: str) -> bool:
    """Return whether `text` is prose about the answer before it, and no further value."""
    if _CONTINUATION.match(text) or (len(text) <= MAX_ANSWER_LENGTH and is_value(text)):
        return False
    return text.rstrip("*)").endswith(tuple(".!?:。！？：")) or _count_words(text) > _MAX_NAME_WORDS


def _read_boxes(text: str, last: re.Match[str], earlier: list[re.Match[str]]) -> str | None:
    """Return the last box's content, with the boxes listed directly before it and a unit on an answer line."""
    if not (box := _read_box(text, last.end())):
        return None
    contents, start = [box[0]], last.start()
    while earlier and earlier[-1]["box"] and (previous := _read_box(text, earlier[-1].end())):
        if start - previous[1] > 30 or not _BETWEEN_BOXES.fullmatch(text, previous[1], start):
            break
        contents.insert(0, previous[0])
        start = earlier.pop().start()
    answer = ", ".join(contents)
    if earlier and not earlier[-1]["box"] and not text[earlier[-1].end() : start].strip(" *$\\(["):
        line_end = text[box[1] : box[1] + MAX_ANSWER_LENGTH].partition("\n")[0]
        unit = re.sub(r"^(?:\\[)\]]|[$* ])+", "", _JUSTIFICATION.split(line_end)[0]).rstrip("*.。 ")
        if unit and unit[0] not in ".,;" and is_value(f"{answer} {unit}"):
            return f"{answer} {unit}"
    return answer


def _read_box(text: str, start: int) -> tuple[str, int] | None:
    """Return the argument at `start` and its end offset."""
    window, depth = text[start : start + MAX_ANSWER_LENGTH], 0
    if not window.startswith("{"):
        bare = re.match(r"[\w.-]*\w", window)
        return (bare[0], start + bare.end()) if bare else None
    for brace in re.finditer(r"\\.|[{}]", window):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return window[1 : brace.start()].strip(), start + brace.end()
    return None


def _count_words(text: str) -> float:
    """In a script without spaces, a word averages two characters."""
    return len(split_words(text)) - len(re.findall(f"[{UNSPACED}]", text)) / 2
