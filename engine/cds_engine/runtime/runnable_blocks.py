"""Find the code block that a reply asks to run, in a complete text or while it streams."""

import re

from cds_engine.answers import CodeBlock, find_code_blocks

_FENCE_LINE = re.compile(r"^[ \t>*+\-\d.)]*(?P<fence>`{3,}+|~{3,}+)(?P<info>[^`\n]*)\n", re.MULTILINE)


def find_runnable_block(text: str, runs_any_python: bool) -> CodeBlock | None:
    """The first closed Python block with the `run` marker. `runs_any_python` waives the marker."""
    blocks = find_code_blocks(text)
    return next((block for block in blocks if block.is_closed and _is_runnable(block.info, runs_any_python)), None)


class BlockScanner:
    """Scans each line of a growing text once. The CommonMark parser runs only to confirm a block that has closed."""

    def __init__(self, runs_any_python: bool) -> None:
        self._runs_any_python = runs_any_python
        self._scanned = self._open_fence = ""
        self.is_inside_block = False
        """A runnable block has opened and not yet closed."""
        self.block: CodeBlock | None = None

    def update(self, text: str) -> None:
        if not text.startswith(self._scanned):  # A retry withdrew text.
            self._scanned, self._open_fence, self.is_inside_block, self.block = "", "", False, None
        end = max(text.rfind("\n", len(self._scanned)) + 1, len(self._scanned))
        for line in _FENCE_LINE.finditer(text, len(self._scanned), end):
            if self.block:
                break
            if not self._open_fence:
                self._open_fence = line["fence"]
                self.is_inside_block = _is_runnable(line["info"], self._runs_any_python)
            elif line["fence"].startswith(self._open_fence) and not line["info"].strip():
                if self.is_inside_block:
                    self.block = find_runnable_block(text[: line.end()], self._runs_any_python)
                self._open_fence, self.is_inside_block = "", False
        self._scanned = text[:end]


def _is_runnable(info: str, runs_any_python: bool) -> bool:
    language, *arguments = info.lower().split() or [""]
    return language in ("python", "py") and (runs_any_python or arguments == ["run"])
