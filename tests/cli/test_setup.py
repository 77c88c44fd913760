import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from cds_engine import Loop, ModelSpec, Prices, Settings, list_sessions, models_folder
from cds_tui.cli import main
from cds_tui.config import VARIABLES, load_config
from tests.cli.conftest import run_cds
from tests.fake_servers import FakeServer
from tests.scripted import build_direct_script

DOCS = Path(__file__).parents[2] / "docs"


def test_models_lists_what_is_usable(server, write_config, monkeypatch):
    write_config('[models.cheap]\nid = "gemini/x"')
    monkeypatch.setenv("DEEPSEEK_API_KEY", "secret")
    monkeypatch.setenv("LM_STUDIO_API_BASE", server.url)
    listed = json.loads(run_cds("models", "--json", "--model", "lm_studio/test").stdout)
    assert [choice["kind"] for choice in listed] == ["named", "hosted", "hosted", "server", "embedded"]
    assert [choice["name"] for choice in listed if choice["chosen"]] == ["lm_studio/test"]
    output = run_cds("models").stdout
    assert output.startswith("* openai/test")
    assert "downloads 2.5 GB" in output
    assert "secret" not in output


def test_doctor_makes_one_call_and_saves_nothing(server):
    server.script = build_direct_script()
    result = run_cds("doctor")
    assert (result.exit_code, len(server.calls), list_sessions()) == (0, 1, [])
    assert f"openai/test at {server.url} replied" in result.stdout


def test_doctor_starts_no_download():
    result = run_cds("doctor")
    assert "the first question will download it (2.5 GB)" in result.stdout
    assert not models_folder().exists()


def collect_doctor_errors(*arguments):
    result = run_cds("doctor", *arguments)
    assert result.exit_code == 1
    return "\n".join(line for line in result.stdout.splitlines() if line.startswith("FAULT"))


def test_doctor_names_each_error(server, write_config, home, monkeypatch, tmp_path):
    with FakeServer(key="right") as authenticated_server:
        monkeypatch.setenv("CDS_API_KEY", "mistaken")
        text = collect_doctor_errors("--api-base", authenticated_server.url)
    assert "CDS_API_KEY" in text
    assert "mistaken" not in text
    assert "File not found" in collect_doctor_errors("--model", f"local/{tmp_path}/absent.gguf")
    write_config("max_round = 3")
    assert "Did you mean 'max_rounds'?" in collect_doctor_errors()
    write_config('[keys]\npaus = "f5"')
    assert "Did you mean 'pause'?" in collect_doctor_errors()
    (home / "sessions").write_text("a file in the way")
    assert "Cannot write sessions" in collect_doctor_errors()


def test_doctor_detects_a_full_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    assert "models need 5 GB" in collect_doctor_errors()


def test_doctor_reports_nonfatal_problems_as_notes(server, write_config, home, monkeypatch):
    server.script = build_direct_script()
    write_config('theme = "lite"')
    (home / "themes").mkdir()
    (home / "themes" / "mine.toml").write_text("primary = 3")
    monkeypatch.setenv("CDS_MAX_ROUND", "3")
    result = run_cds("doctor")
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("mine.toml", "Did you mean 'light'?", "Did you mean CDS_MAX_ROUNDS?"))


def list_completions(line):
    variables = {"_CDS_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return [row.partition(",")[2] for row in CliRunner().invoke(main, env=variables).stdout.split()]


def test_the_shell_completes_commands_methods_models_and_sessions(server, write_config):
    write_config('[models.lovely]\nid = "gemini/x"')
    run_cds("ask", "hi")
    assert list_completions("cds res") == ["resume"]
    assert list_completions("cds ask --method cds-") == ["cds-ablated", "cds-paper"]
    assert list_completions("cds --model lo") == ["local", "lovely"]
    assert list_completions("cds export ") == ["last", list_sessions()[0].id]


def read_manual():
    return (DOCS / "settings.md").read_text(encoding="utf-8")


def test_the_manual_has_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `\[?([\w.]+)\]?` \| (.*?) \|", read_manual(), re.MULTILINE))
    for record_type in (Settings, Loop, ModelSpec):
        for key, field in record_type.model_fields.items():
            assert key in rows or f"{key}.NAME" in rows
            if isinstance(field.default, int | float):
                assert float(rows[key]) == field.default
    assert all(f"`{key}`" in read_manual() for key in Prices.model_fields)


def test_the_manual_has_every_variable_command_and_flag():
    assert set(re.findall(r"`(CDS_\w+)`", read_manual())) == {*VARIABLES, "CDS_HOME", "CDS_API_KEY", "CDS_THEME"}
    assert all(f"`cds {name}" in read_manual() for name in main.commands)
    # These two have pages of their own.
    commands = [main, *(command for name, command in main.commands.items() if name not in ("bench", "serve"))]
    options = [option for command in commands for option in command.params if isinstance(option, click.Option)]
    assert set(re.findall(r"`(--[a-z-]+)", read_manual())) == {"--help", *(option.opts[0] for option in options)}


@pytest.mark.parametrize("page", ["settings.md", "models.md"])
def test_the_manuals_examples_load(write_config, page):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        write_config(example)
        assert load_config().settings != Settings()
