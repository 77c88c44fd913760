import io
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import CdsError, read_attachment
from cds_tui.chat.attachments import find_mentioned_paths, parse_path_argument, read_attachments
from tests.scripted import ScriptedModel


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.txt", "my notes.txt", "Makefile"):
        Path(name).write_text("six")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "name;price\r\nCafé “Zoë”;5 €\r\nMüller – Söhne;7 €\r\n",
        "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-name = 'café'\n+name = 'cafe'\n",
        "José,Muñoz,naïve",
        "What is £5 + £6?",
        "¿Cuántos años tiene el niño?",
    ],
)
def test_text_is_read_in_the_encoding_it_was_saved_in(text, encoding):
    Path("file").write_bytes(text.encode(encoding))
    assert read_attachments(["~/file"])[0].model_dump() == {"name": "file", "text": text}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_after_a_megabyte_of_ascii_is_read(encoding):
    text = "a line of text\n" * 70_000 + "café au lait\n"
    Path("file").write_bytes(text.encode(encoding))
    assert read_attachments(["file"])[0].text.endswith("text\ncafé au lait\n")


@given(st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=1).filter(str.strip))
def test_utf8_text_is_never_altered(text):
    assert read_attachment(io.BytesIO(text.encode())).text == text


async def test_attached_and_mentioned_files_get_distinct_names(create_chat, tmp_path):
    for directory in ("one", "two", "three"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "a.py").write_text(directory)
    chat = create_chat(ScriptedModel())
    for line in (f"/attach {tmp_path}/one/a.py", f"/attach {tmp_path}/two/a.py", f"Read @{tmp_path}/three/a.py"):
        await chat.submit_line(line)
    texts_by_name = {file.name: file.text for file in chat.turn.attachments}
    assert texts_by_name == {"a.py": "one", "two/a.py": "two", "three/a.py": "three"}


def test_files_with_one_base_name_get_distinct_names(tmp_path):
    paths = [str(tmp_path / version / "src" / "a.py") for version in ("old", "new")]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True)
        path.write_text(path.parts[-3])
    attachments = read_attachments([*paths, paths[0], "~/a.txt"])
    assert [file.name for file in attachments] == ["old/src/a.py", "new/src/a.py", "a.txt"]
    first = read_attachments(paths[:1])
    assert [file.name for file in first + read_attachments(paths[1:], first)] == ["a.py", "src/a.py"]
    assert read_attachments(paths[:1], first) == first


@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda file: None, "no such file"),
        (Path.mkdir, "a directory"),
        (os.mkfifo, "a device or a pipe"),
        (lambda file: file.symlink_to(file), "symbolic links"),
        (Path.touch, "empty"),
        (lambda file: file.write_bytes(b"\x89PNG\0\0"), "binary"),
        (lambda file: file.touch() or os.truncate(file, 200_000_001), "limit of 200 MB"),
        (lambda file: file.write_bytes(b"%PDF-1.7 and no more"), "corrupt"),
    ],
)
def test_an_attachment_error_names_its_cause(create_file, cause):
    create_file(Path("file"))
    with pytest.raises(CdsError, match=f"Cannot attach file: .*{cause}"):
        read_attachments(["file"])


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("What is in @a.txt? And (@Makefile), @a.txt's twin.", ["a.txt", "Makefile"]),
        ('@"my notes.txt", @my\\ notes.txt and @~/a.txt!', ["my notes.txt", "~/a.txt"]),
        ("@gone.pdf or @./gone", ["gone.pdf", "./gone"]),
        ("@property, @ada, @np.vectorize, @types/node, me@a.txt, `@a.txt`, @ and @@", []),
        ('@app.route("/a.txt")\n```\n@Makefile\n```', []),
    ],
)
def test_path_mentions_are_found(text, paths):
    assert find_mentioned_paths(text) == paths


def test_a_pasted_mention_stays_text_even_when_edited_around():
    assert find_mentioned_paths("Now @a.txt and @Makefile", pasted=["see @a.txt.bak please"]) == ["Makefile"]
    assert find_mentioned_paths("@a.txt", pasted=["a.txt"]) == ["a.txt"]


@pytest.mark.parametrize("argument", ["my notes.txt", "'my notes.txt'", '@"my notes.txt"', "my\\ notes.txt"])
def test_a_quoted_or_escaped_path_is_parsed(argument):
    assert parse_path_argument(argument) == "my notes.txt"


@given(st.lists(st.sampled_from(["@", "a.txt", "/", "~", '"', "'", " ", "\\", "`", "(", "\0", "\n", "."])).map("".join))
def test_nothing_pasted_is_ever_a_mention(text):
    assert find_mentioned_paths(text, pasted=[text]) == []
    assert all(find_mentioned_paths(text))
