import shutil
from pathlib import Path

import pytest

from cds_engine import CdsError, Session
from cds_tui.config import load_config


def write_prompts(home, files):
    for name, text in files.items():
        path = home / "prompts" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("steerng.md", "", "overrides no built-in prompt.*Did you mean 'steering.md'"),
        ("cds/removed.toml", "", "overrides no built-in prompt"),
        ("steering.md", "{{ brief.action }} {{ removed }}", "variable 'removed'.*brief"),
        ("steering.md", "{% if %}", "steering.md cannot be used"),
        ("steering.md", '{% include "removed.md" %}', "TemplateNotFound: 'removed.md'"),
        ("actions.toml", "start = ", "actions.toml cannot be used"),
    ],
)
def test_a_stale_override_is_reported_at_startup(home, name, text, expected):
    write_prompts(home, {name: text})
    for start in (load_config, Session):
        with pytest.raises(CdsError, match=expected):
            start()


def test_copies_of_the_built_in_prompts_and_their_includes_are_accepted(home):
    shutil.copytree(Path(__file__).parents[2] / "prompts", home / "prompts")
    steering = '{% set action = brief.action %}{% include "mine.md" %}'
    write_prompts(home, {"steering.md": steering, "mine.md": "{{ action }}", ".git/notes.md": "", "cot.md~": ""})
    assert load_config().settings.method == "cds"
