"""Describes JSON values by their keys and types."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from cds_engine.storage.attachments.columns import MAX_EXAMPLE_LENGTH, quote_text

_MAX_DEPTH = 6
_MAX_KEY_COUNT = 100


@dataclass
class _Node:
    """All values at one path."""

    count: int = 0
    """Without nulls."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """By type name."""
    dict_count: int = 0
    item_count: int = 0
    children: dict[str | None, _Node] = field(default_factory=dict)
    """By key. None stands for the items of a list."""
    has_more_keys: bool = False

    def add_value(self, value: object, depth: int = 0) -> None:
        if value is None:
            return
        self.count += 1
        examples = self.examples.setdefault(type(value).__name__, [])
        if isinstance(value, dict):
            self.dict_count += 1
            for key, item in value.items() if depth < _MAX_DEPTH else ():
                if key in self.children or len(self.children) < _MAX_KEY_COUNT:
                    self._get_child(key).add_value(item, depth + 1)
                else:
                    self.has_more_keys = True
        elif isinstance(value, list):
            self.item_count += len(value)
            for item in value if depth < _MAX_DEPTH else ():
                self._get_child(None).add_value(item, depth + 1)
        elif len(examples) < 2:
            literal = quote_text(value) if isinstance(value, str) else repr(value)[:MAX_EXAMPLE_LENGTH]
            examples += [] if literal in examples else [literal]

    def _get_child(self, key: str | None) -> _Node:
        return self.children.get(key) or self.children.setdefault(key, _Node())

    def describe_node(self, path: str, expected_count: int, depth: int = 0) -> Iterable[tuple[int, str]]:
        """Yield the depth and the line of this path and of each path below it."""
        examples = [example for each in self.examples.values() for example in each[: 3 - min(2, len(self.examples))]]
        notes = [f"{expected_count - self.count} missing"] if expected_count > self.count else []
        notes += [f"{self.item_count} items"] if self.item_count and self.count == 1 else []
        notes += [f"over {_MAX_KEY_COUNT} keys"] if self.has_more_keys else []
        suffix = (f" ({', '.join(notes)})" if notes else "") + (f": {', '.join(examples)}" if examples else "")
        yield depth, f"{path} {'|'.join(self.examples) or 'None'}{suffix}"
        for key, child in list(self.children.items())[: 2 if self.has_more_keys else None]:
            index, count = ("i", self.item_count) if key is None else (quote_text(key, 100), self.dict_count)
            yield from child.describe_node(f"{path}[{index}]", count, depth + 1)


def describe_json(text: str, max_bytes: int) -> str:
    """Raises ValueError or RecursionError if `text` is not JSON."""
    root = _Node()
    root.add_value(json.loads(text))
    return _format_tree(root, max_bytes)


def describe_json_lines(lines: Iterable[str], max_bytes: int) -> str:
    """Raises ValueError or RecursionError if a line is not JSON."""
    items = _Node()
    root = _Node(count=1, examples={"list": []}, children={None: items})
    for line in lines:
        if line.strip():
            root.item_count += 1
            items.add_value(json.loads(line), 1)
    return _format_tree(root, max_bytes)


def _format_tree(root: _Node, max_bytes: int) -> str:
    """To fit in `max_bytes`, omit the deepest paths first."""
    entries = list(root.describe_node("data", 1))
    kept_indices, size = [], 0
    for index in sorted(range(len(entries)), key=lambda index: entries[index][0]):
        if (size := size + len(entries[index][1].encode(errors="replace")) + 1) <= max_bytes - 20:
            kept_indices.append(index)
    omitted = [f"… {len(entries) - len(kept_indices)} more paths"] if len(kept_indices) < len(entries) else []
    return "\n".join([*(entries[index][1] for index in sorted(kept_indices)), *omitted])
