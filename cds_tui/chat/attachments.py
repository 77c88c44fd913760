"""Read a question's attachments, and find the `@path` mentions that the user typed."""

import os
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from cds_engine import Attachment, CdsError, find_code_blocks
lazy from cds_engine import read_attachment

_MENTION = re.compile(r"""(?<![^\s(\[])@(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")
_AT_WORD = re.compile(r"@[^\s@]*")
_CODE_SPAN = re.compile(r"`+[^`\n]*`+")
_PUNCTUATION = ".,;:!?)]}'\"…"
_PATH_PATTERN = re.compile(
    r"(?:~|\.\.?)?/.+|[^@()]+\.(?:txt|md|rst|tex|pdf|csv|tsv|jsonl?|toml|ya?ml|xml|html|log|py|js|ts|rs|go|c|cpp|sh)",
    re.IGNORECASE,
)


def read_attachments(paths: Sequence[str], attached: Sequence[Attachment] = ()) -> list[Attachment]:
    """Read each file once, with names that differ from each other and from those in `attached`.

    Raises a CdsError that names the cause.
    """
    files = {_expand_user(path): path for path in paths}
    attachments = []
    for file, path in files.items():
        attachment = read_attachment(path)
        taken_names = {name for other in files if other != file for name in _list_names(other)}
        taken_names |= {
            other.name for other in attached if (other.text, other.digest) != (attachment.text, attachment.digest)
        }
        name = next((name for name in _list_names(file) if name not in taken_names), str(file))
        attachments.append(attachment.model_copy(update={"name": name}))
    return attachments


def _list_names(file: Path) -> list[str]:
    """Shortest first. An absolute path can identify the user, so a name has no more directories than it needs."""
    if not file.is_absolute():
        return [str(file)]
    return [str(Path(*file.parts[-count:])) for count in range(1, len(file.parts) + 1)]


def find_mentioned_paths(text: str, pasted: Sequence[str] = ()) -> list[str]:
    """The paths that `text` mentions as @path or @"a path", each once.

    `pasted` contains every substring of `text` that was not typed. A mention found in one of them does not
    count, even if the text around it was edited since. Nor does one inside backticks, or an @name that is no file and
    does not look like a path.
    """
    paths, pasted_words = [], sorted({word for substring in pasted for word in _AT_WORD.findall(substring)})
    for mention in _MENTION.finditer(_remove_code(text)):
        first_word = _AT_WORD.findall(mention[0])[0].rstrip(_PUNCTUATION)
        index = bisect_left(pasted_words, first_word)
        if any(word.startswith(first_word) for word in pasted_words[index : index + 1]):
            continue
        if path := mention[1] or mention[2] or _parse_unquoted_path(mention[3].replace("\\ ", " ")):
            paths.append(path)
    return list(dict.fromkeys(paths))


def parse_path_argument(text: str) -> str:
    """Parse a typed or drag-and-dropped path, which may have a leading @, quotes or escaped spaces."""
    if "\0" in text:
        raise CdsError("A path cannot contain a null character.")
    if os.path.lexists(_expand_user(text)):
        return text
    text = text.removeprefix("@")
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text.replace("\\ ", " ")


def _expand_user(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError, ValueError:  # There is no such user.
        return Path(path)


def _remove_code(text: str) -> str:
    bounds = [0, *(offset for block in find_code_blocks(text) for offset in (block.start, block.end)), len(text)]
    return _CODE_SPAN.sub(" ", "\n".join(text[start:end] for start, end in batched(bounds, 2, strict=True)))


def _parse_unquoted_path(word: str) -> str | None:
    path = re.sub(r"['’]s$", "", word.rstrip(_PUNCTUATION))
    for candidate in (word, path):
        if _expand_user(candidate).is_file():
            return candidate
    is_in_directory = "/" in path and _expand_user(path.partition("/")[0]).is_dir()
    return path if is_in_directory or _PATH_PATTERN.fullmatch(path) else None
