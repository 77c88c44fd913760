from hypothesis import given
from hypothesis import strategies as st

from cds_engine import MAX_QUESTION_CHARACTERS
from cds_tui.text.pastes import PasteExtractor

START, END = "\x1b[200~", "\x1b[201~"
texts = st.text("a\x1b[2~\r", max_size=9)


@given(st.lists(st.tuples(texts, texts), max_size=4), st.integers(1, 30))
def test_keys_and_pastes_are_preserved_for_any_chunk_size(pairs, chunk_size):
    data, pastes = "".join(keys + START + text + END for keys, text in pairs), PasteExtractor()
    output = "".join(pastes.feed(data[offset : offset + chunk_size]) for offset in range(0, len(data), chunk_size))
    assert output == "".join(keys + START + END for keys, _ in pairs)
    assert [pastes.pop_paste() for _ in pairs] == [text for _, text in pairs]


def test_an_oversized_paste_is_truncated_just_above_the_limit():
    pastes, chunk = PasteExtractor(), "x" * 4096
    outputs = [pastes.feed(data) for data in (START, *[chunk] * 3000, END + "key")]
    assert "".join(outputs) == START + END + "key"
    assert 0 < len(pastes.pop_paste()) - MAX_QUESTION_CHARACTERS <= 2 * len(chunk)
